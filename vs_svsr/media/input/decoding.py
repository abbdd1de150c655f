"""Decoding a probed input into one progressive clip for each eye, as a player would show it."""

import logging
import os
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import vapoursynth as vs
from tqdm import tqdm

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.layout import Axis, Layout
from vs_svsr.media.images import images_to_clip
from vs_svsr.media.input import mvc
from vs_svsr.media.input.probe import StereoInput, Storage, get_display_size
from vs_svsr.media.input.script import evaluate_script
from vs_svsr.media.input.video_info import VideoInfo
from vs_svsr.media.margins import Margins
from vs_svsr.media.timeline import Times
from vs_svsr.plugin.packing import Split

NO_TIMESTAMP = -(2**63)
CACHE_DEFAULT, CACHE_AT_PATH = 1, 4  # BestSource's cache modes

type Eyes = tuple[vs.VideoNode, vs.VideoNode]

# BestSource returns its timestamps without declaring them, and VapourSynth warns of it each time.
logging.getLogger("vapoursynth").addFilter(lambda record: "no return value(s) named" not in record.getMessage())


@dataclass(frozen=True)
class DecodedView:
    """The frames of one stored view, with their timestamps in seconds, which are NaN where there are none."""

    clip: vs.VideoNode
    timestamps: Times


def get_view_path(stereo: StereoInput, view_index: int) -> Path:
    """Return the file that holds the view `view_index`."""
    return stereo.files.right[0] if view_index and stereo.files.right else stereo.files.path


def get_excerpt_path(directory: Path, view_index: int) -> Path:
    """Return where the excerpt of a view is stored. If it exists, it is decoded in place of the input."""
    return directory / f"excerpt-{view_index}"


def decode_views(stereo: StereoInput, directory: Path) -> list[vs.VideoNode]:
    """Open all of `stereo.views`, with the files in `directory`. For MVC, the first excerpt holds both."""
    if stereo.mvc_video:
        with _show_index_progress(), _use_default_sigint():
            return mvc.decode_views(stereo.mvc_video, stereo.video, get_excerpt_path(directory, 0))
    return [decode_view(stereo, index, directory).clip for index in range(len(stereo.views))]


def decode_view(stereo: StereoInput, view_index: int, directory: Path | None) -> DecodedView:
    """Open one of `stereo.views`. A video is decoded once to be indexed, and the index is kept in `directory`."""
    files = stereo.files
    if files.is_images:
        paths = files.right if view_index and files.right else files.left
        clip = images_to_clip(paths, page=view_index if stereo.storage is Storage.MPO else 0)
    elif files.is_script:
        clip = evaluate_script(get_view_path(stereo, view_index)).clips[0 if files.right else view_index]
    else:
        return _decode_video(stereo, view_index, directory)
    return DecodedView(clip, np.full(len(clip), np.nan))


def _decode_video(stereo: StereoInput, view_index: int, directory: Path | None) -> DecodedView:
    path = source_path = get_view_path(stereo, view_index)
    stream_index = stereo.views[view_index].stream_index
    if directory and get_excerpt_path(directory, view_index).exists():
        source_path, stream_index = get_excerpt_path(directory, view_index), 0
    try:
        with _show_index_progress(), _use_default_sigint():
            result: Any = vs.core.bs.VideoSource(
                os.fsencode(source_path),  # VapourSynth cannot encode a name that is not UTF-8
                track=stream_index,
                viewid=view_index if stereo.storage is Storage.MV_HEVC else 0,
                cachemode=CACHE_AT_PATH if directory else CACHE_DEFAULT,
                cachepath=os.fsencode(directory / f"index-{view_index}") if directory else None,
                exporttimestamps=True,
                apply_rotation=stereo.layout is None,  # separate eyes are rotated before they are packed
            )
    except vs.Error as error:
        raise SvsrError(f"{path} cannot be decoded ({error}); check the file.") from error
    ticks = np.atleast_1d(result["timestamps"])
    seconds = ticks * (result["timebasenum"] / result["timebaseden"])
    return DecodedView(result["clip"], np.where(ticks == NO_TIMESTAMP, np.nan, seconds))


@contextmanager
def _show_index_progress() -> Iterator[None]:
    """BestSource and mvc-source report their progress only as log messages."""

    def update_progress(_level: vs.MessageType, message: str) -> None:
        if match := re.search(r"index progress (\d+)%", message):
            progress.update(int(match[1]) - progress.n)

    with tqdm(desc="Indexing", total=100, unit="%", leave=False, delay=1) as progress:
        handle = vs.core.add_log_handler(update_progress)
        try:
            yield
        finally:
            vs.core.remove_log_handler(handle)


@contextmanager
def _use_default_sigint() -> Iterator[None]:
    """Indexing is one long call, during which Python cannot handle Ctrl-C. A job survives being killed."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def extract_eyes(stereo: StereoInput, clips: list[vs.VideoNode]) -> Eyes:
    """Turn the views' clips into progressive eyes of one size, format and matrix, in the order of storage.

    Alternating frames are not separated here: both results are the whole clip, and the timeline selects from it.
    """
    views = [_normalize_clip(stereo, clip, video) for clip, video in zip(clips, stereo.views, strict=True)]
    if stereo.layout is not None:
        views = list(_split_eyes(views[0], stereo.layout))
    if stereo.can_deinterlace:
        views = [_deinterlace_eye(view, is_field_rate=stereo.is_field_rate) for view in views]
    return views[0], views[1]


def convert_to_444(clip: vs.VideoNode) -> vs.VideoNode:
    """Return `clip` without chroma subsampling."""
    return clip.resize.Bicubic(format=clip.format.replace(subsampling_w=0, subsampling_h=0).id)


def crop_clip(clip: vs.VideoNode, margins: Margins) -> vs.VideoNode:
    """Remove `margins`, converting to 4:4:4 if they would cut through a chroma sample."""
    if not any(margins):
        return clip
    chroma_width, chroma_height = 1 << clip.format.subsampling_w, 1 << clip.format.subsampling_h
    if any(margin % side for margin, side in zip(margins, [chroma_width] * 2 + [chroma_height] * 2, strict=True)):
        clip = convert_to_444(clip)
    return clip.std.Crop(*margins)


def _normalize_clip(stereo: StereoInput, clip: vs.VideoNode, video: VideoInfo) -> vs.VideoNode:
    """Give every frame the first view's size, format and color tags, and apply the container's cropping."""
    color, is_rotated = stereo.video.color, stereo.layout is None
    crop = video.crop.rotate(video.quarter_turns if is_rotated else 0)
    visible = get_display_size(video, is_rotated=is_rotated)
    if not stereo.can_deinterlace:
        clip = clip.std.SetFieldBased(0)
    clip = clip.resize.Spline36(  # a frame that already matches passes through
        visible.width + crop.left + crop.right,
        visible.height + crop.top + crop.bottom,
        color.format_id,
        matrix_in=video.color.matrix,
        matrix=color.matrix,
        range_in=int(video.color.is_full_range),
        range=int(color.is_full_range),
    )
    return crop_clip(clip.std.SetFrameProps(_Primaries=color.primaries, _Transfer=color.transfer), crop)


def _split_eyes(clip: vs.VideoNode, layout: Layout) -> Eyes:
    if layout is Layout.FRAMES:
        return clip, clip
    eye_width, eye_height = layout.get_eye_size(Size(clip.width, clip.height))
    if layout is Layout.ROWS:
        # The chroma of 4:2:0 fields is interlaced too, so each field is separated with its own.
        clip = crop_clip(clip, Margins(bottom=clip.height % 2))
        if eye_height % (1 << clip.format.subsampling_h):
            clip = convert_to_444(clip)
        fields = clip.std.SetFieldBased(2).std.SeparateFields().std.RemoveFrameProps("_Field")
        return Split(fields, Layout.FRAMES)
    # An odd side loses its middle column or row.
    if layout.axis is Axis.HORIZONTAL:
        rest = clip.width - eye_width
        return crop_clip(clip, Margins(right=rest)), crop_clip(clip, Margins(left=rest))
    rest = clip.height - eye_height
    return crop_clip(clip, Margins(bottom=rest)), crop_clip(clip, Margins(top=rest))


def _deinterlace_eye(eye: vs.VideoNode, *, is_field_rate: bool) -> vs.VideoNode:
    """Deinterlace the frames that are tagged as interlaced. A recording may mix them with progressive ones."""
    source = vs.core.std.Interleave([eye, eye]) if is_field_rate else eye

    @cache
    def build_deinterlacer() -> vs.VideoNode:
        return eye.bwdif.Bwdif(field=3 if is_field_rate else 1)  # each frame's own tag overrides this field order

    def select_clip(n: int, f: vs.VideoFrame) -> vs.VideoNode:
        return build_deinterlacer() if f.props.get("_FieldBased") else source

    return source.std.FrameEval(select_clip, source, source)
