"""H.264 MVC, as on 3D Blu-ray: recognizing it, and decoding both views with the mvc-source plugin."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import av
import vapoursynth as vs

from vs_svsr.errors import SvsrError
from vs_svsr.files import lock_directory, write_atomically
from vs_svsr.media import h264
from vs_svsr.media.bitstream import iter_nal_units
from vs_svsr.media.input import containers, mvc_demuxing
from vs_svsr.media.input.mvc_demuxing import MvcStreams
from vs_svsr.media.input.packets import PacketIndex
from vs_svsr.media.input.video_info import VideoInfo
from vs_svsr.media.timeline import Indices

log = logging.getLogger("vs_svsr")

PLUGIN_URL = "https://github.com/jens-duttke/mvc-source"
PROBED_PACKET_COUNT = 30
PROBED_RAW_BYTES = 16 << 20
SHORT_PROBE = {"fflags": "+noparse+nofillin", "probesize": "100000"}
BOTTOM_FIELD_FIRST_ORDERS = 3, 5  # FFmpeg's AV_FIELD_BB and AV_FIELD_BT
TEMP_PREFIX = "svsr-mvc-"
BASE_VIEW_MESSAGE = (
    "{} is tagged as H.264 MVC (3D Blu-ray), but holds only the base view; "
    "rip it again with the MVC track selected, or give its other eye with --right"
)


@dataclass(frozen=True)
class MvcVideo:
    """A probed MVC video."""

    streams: MvcStreams
    is_raw: bool = False
    """The file is an Annex B stream, which needs no demuxing."""
    is_bottom_field_first: bool = False


def find_mvc_video(path: Path, *, allow_base_view: bool = False) -> MvcVideo | None:
    """Return the MVC video in `path`, or None if it has none. FFmpeg would silently decode only its base view.

    Raise `SvsrError` if the file has only the dependent view or, without `allow_base_view`, only the base view.
    """
    _check_not_dependent_view(path)
    with mvc_demuxing.open_unparsed(path) as container:
        dependent = next(iter(containers.list_dependent_streams(container)), None)
        streams = containers.list_moving_streams(container)
        base = next((stream for stream in streams if stream.cctx and stream.cctx.name == "h264"), None)
        if base is None:
            return None
        is_raw = container.format.name == "h264"
        is_tagged = dependent is not None or mvc_demuxing.read_mvc_record(path, container, base) is not None
        if is_raw:
            with path.open("rb") as file:
                units = iter_nal_units(file.read(PROBED_RAW_BYTES), None)
        else:
            packet_count = containers.PROBED_PACKET_COUNT if is_tagged else PROBED_PACKET_COUNT
            packets = islice(mvc_demuxing.iter_nal_packets(container, dependent or base), packet_count)
            units = (unit for packet in packets for unit in packet.units)
        for nal_type in map(h264.get_nal_type, units):
            if nal_type == h264.DEPENDENT_SLICE:
                mvc_streams = MvcStreams(path, base.index, dependent.index if dependent else None)
                return MvcVideo(mvc_streams, is_raw, base.cctx.field_order in BOTTOM_FIELD_FIRST_ORDERS)
            is_tagged = is_tagged or nal_type == h264.SUBSET_SPS
    if is_tagged and not allow_base_view:
        raise SvsrError(BASE_VIEW_MESSAGE.format(path) + ".")
    return None


def _check_not_dependent_view(path: Path) -> None:
    """A disc stores it as a file of its own, all of which FFmpeg's parser would read into memory."""
    if path.suffix.lower() not in (".m2ts", ".mts"):  # an SSIF file starts in the same way
        return
    # A file that this short probe cannot open is left to the full one.
    with suppress(av.FFmpegError), containers.open_demuxer(path, SHORT_PROBE) as container:
        if containers.list_dependent_streams(container) and not containers.list_moving_streams(container):
            raise SvsrError(
                f"{path} holds only the dependent view of H.264 MVC (3D Blu-ray); "
                "give the disc's .ssif file, or an MKV with both views."
            )


def get_source_filter(path: Path) -> Any:
    """Return `core.mvc.Source`. If it is not installed, raise `SvsrError` for the input `path`."""
    if not hasattr(vs.core, "mvc"):
        plugin_directory = vs.get_plugin_dir()  # type: ignore[attr-defined]
        raise SvsrError(
            f"{path} is H.264 MVC (3D Blu-ray), which needs the mvc-source plugin; download it from {PLUGIN_URL} "
            f"into {plugin_directory}."
        )
    return vs.core.mvc.Source


def link_raw_stream(path: Path, stream_path: Path) -> None:
    """Make the raw stream `path` available as `stream_path`, because the plugin writes its index beside its input."""
    if stream_path.exists():
        return
    stream_path.unlink(missing_ok=True)  # a link to where the input used to be
    try:
        stream_path.symlink_to(path.resolve())
    except OSError:  # Windows needs a privilege for that, and FAT has no links
        with write_atomically(stream_path) as partial:
            shutil.copyfile(path, partial)


def extract_stream(streams: MvcStreams, packets: PacketIndex, excerpt: range | None, stream_path: Path) -> Indices:
    """Demux the frames `excerpt` of `packets`, or all frames, unless `stream_path` exists.

    Return the index in `packets` of each frame that the plugin will output, in presentation order.
    """
    excerpt = excerpt or range(len(packets.timestamps))
    shown = packets.list_shown_packets()
    decoded = shown[mvc_demuxing.find_decodable_frames(packets, excerpt.start)[shown] & (shown < excerpt.stop)]
    if not len(decoded):
        raise SvsrError(f"{streams.path} has no key frame at which both views can be decoded; check the file.")
    frames = range(decoded.min(), excerpt.stop)
    if not stream_path.exists():
        base_only_count = mvc_demuxing.write_frames(streams, frames, stream_path)
        if base_only_count:
            message = "%s lacks the dependent view in %d of %d frames; there, both eyes show the base view."
            log.warning(message, streams.path, base_only_count, len(frames))
    return decoded


def decode_views(mvc: MvcVideo, video: VideoInfo, stream_path: Path) -> list[vs.VideoNode]:
    """Return the base view and the dependent view of the Annex B stream `stream_path`, which share one decoder."""
    path = mvc.streams.path
    try:
        stacked: vs.VideoNode = get_source_filter(path)(os.fsencode(stream_path), stack="sbs")
    except vs.Error as error:
        raise SvsrError(f"{path} cannot be decoded ({error}); check the file.") from error
    width = video.size.width
    if stacked.width != 2 * width:  # the plugin falls back to the base view
        raise SvsrError(f"{path} has no dependent view in the selected range; check the file, --start and --end.")
    field_order = vs.FIELD_BOTTOM if mvc.is_bottom_field_first else vs.FIELD_TOP
    stacked = stacked.std.SetFrameProps(  # the plugin sets no props
        _FieldBased=field_order if video.is_interlaced else vs.FIELD_PROGRESSIVE, _ChromaLocation=vs.CHROMA_LEFT
    )
    views = [stacked.std.Crop(right=width), stacked.std.Crop(left=width)]
    for _ in range(video.quarter_turns):
        views = [view.std.Transpose().std.FlipVertical() for view in views]
    return views


def check_frame_count(path: Path, clip: vs.VideoNode, expected_count: int) -> None:
    """Raise `SvsrError` if `clip` lacks frames that have timestamps, since the rest would be shown at wrong times.

    A surplus is harmless: the plugin may count an open GOP's leading frames, which it never outputs.
    """
    if len(clip) < expected_count:
        raise SvsrError(f"only {len(clip)} of {expected_count} frames of {path} can be decoded; check the file.")


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    """Yield a directory for a stream that is opened in the block, and delete it afterward.

    The plugin maps the stream into memory, so its clip outlives the file's name. Windows does not delete a mapped
    file, and a killed process deletes nothing, so each call also deletes what earlier ones have left.
    """
    root = Path(tempfile.gettempdir())
    for stale in root.glob(f"{TEMP_PREFIX}*"):
        with suppress(SvsrError, OSError):  # it is in use, or another user's
            if not stale.is_symlink():
                with lock_directory(stale):
                    pass
                shutil.rmtree(stale)
    directory = root / f"{TEMP_PREFIX}{uuid4().hex}"
    directory.mkdir(mode=0o700)
    try:
        with lock_directory(directory):
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
