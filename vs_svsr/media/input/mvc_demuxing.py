"""Demuxing both views of H.264 MVC from a container into one Annex B stream, in constant memory.

FFmpeg's H.264 parser does not know MVC. It never ends a packet of the dependent view's own PID, and it splits a
shared PID at the dependent view's parameter sets, which moves timestamps. So the packets are read unparsed.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NoReturn

import numpy as np
from av.container import Flags, InputContainer
from av.stream import Discard
from av.video import VideoStream
from numpy.typing import NDArray
from tqdm import tqdm

from vs_svsr.files import write_atomically
from vs_svsr.media import h264, matroska
from vs_svsr.media.bitstream import iter_nal_units
from vs_svsr.media.input import containers
from vs_svsr.media.input.packets import PacketIndex
from vs_svsr.media.timeline import MAX_GAP

DEPENDENT_SEEK_MARGIN = 2.0  # seconds; each view's reader seeks by itself


@dataclass(frozen=True)
class MvcStreams:
    """The streams of a file that hold an MVC video."""

    path: Path
    base_index: int
    dependent_index: int | None = None
    """None if the dependent view is in the base view's stream."""

    @property
    def indices(self) -> set[int]:
        """The index of each stream."""
        return {index for index in (self.base_index, self.dependent_index) if index is not None}


@dataclass
class NalPacket:
    """The NAL units of a Matroska block or a PES packet. Times are in seconds, or NaN."""

    units: list[bytes]
    time: float
    decode_time: float


@dataclass
class CodedFrame:
    """The NAL units of both views of one frame, which may be coded as two fields."""

    time: float
    units: list[bytes] = field(default_factory=list)
    parsed_packet_count: int = 0
    """The number of packets that FFmpeg makes of it when it parses the stream."""

    @property
    def is_keyframe(self) -> bool:
        """Whether decoding of both views can start here."""
        return any(h264.get_nal_type(unit) == h264.IDR_SLICE or h264.is_anchor_slice(unit) for unit in self.units)

    @property
    def has_dependent_view(self) -> bool:
        """Whether the frame has a slice of the dependent view."""
        return any(h264.get_nal_type(unit) == h264.DEPENDENT_SLICE for unit in self.units)


@contextmanager
def open_unparsed(path: Path) -> Iterator[InputContainer]:
    """Open `path` so that it yields the packets as they are stored."""
    with containers.open_container(path) as container:
        if container.format.name == "mpegts":
            # FFmpeg needs its parsers to open the file. Seeking closes them.
            container.flags |= Flags.no_parse.value | Flags.no_fillin.value
            container.seek(0, unsupported_byte_offset=True)
        yield container


def read_mvc_record(path: Path, container: InputContainer, stream: VideoStream) -> bytes | None:
    """Return the `mvcC` record that follows the stream's `avcC`, or that a Matroska block addition mapping holds."""
    _, marker, record = (stream.cctx.extradata or b"").partition(b"mvcC")
    if marker:
        return record
    return matroska.read_block_addition_data(path, b"mvcC") if "matroska" in container.format.name else None


def iter_nal_packets(container: InputContainer, stream: VideoStream) -> Iterator[NalPacket]:
    """Yield the packets of `stream` from a container that `open_unparsed` opened."""
    _discard_other_streams(container, stream)
    length_size, time_base = h264.get_length_size(stream.cctx.extradata or b""), float(stream.time_base or 0)
    content, times = bytearray(), (math.nan, math.nan)
    for packet in containers.iter_packets(container, stream):
        data, ticks = bytes(packet), packet.dts if packet.pts is None else packet.pts
        if length_size is None:
            if ticks is None:  # FFmpeg returns a long PES packet in pieces
                content += data
                continue
            remainder, start_code, rest = data.partition(h264.START_CODE)
            content += remainder.rstrip(b"\0")  # a PES packet need not start with a NAL unit
            data = start_code + rest
        if content:
            yield NalPacket(list(iter_nal_units(bytes(content), length_size)), *times)
        time = math.nan if ticks is None else ticks * time_base
        content, times = bytearray(data), (time, time if packet.dts is None else packet.dts * time_base)
    if content:
        yield NalPacket(list(iter_nal_units(bytes(content), length_size)), *times)


def _discard_other_streams(container: InputContainer, stream: VideoStream) -> None:
    for other in container.streams:
        other.discard = Discard.default if other.index == stream.index else Discard.all


def merge_views(base: Iterable[NalPacket], dependent: Iterator[NalPacket]) -> Iterator[NalPacket]:
    """Append to each base-view packet the dependent-view packet that has the same timestamp, if there is one."""
    dependent = (packet for packet in dependent if not math.isnan(packet.time))
    pending = next(dependent, None)
    for packet in base:
        while pending and pending.time != packet.time and 0 < packet.decode_time - pending.decode_time < MAX_GAP:
            pending = next(dependent, None)  # its base-view picture is lost, or precedes the start
        while pending and pending.time == packet.time:
            packet.units += [unit for unit in pending.units if h264.get_nal_type(unit) != h264.DELIMITER]
            pending = next(dependent, None)
        yield packet


def group_frames(packets: Iterable[NalPacket], headers: list[bytes], *, is_annex_b: bool) -> Iterator[CodedFrame]:
    """Regroup NAL units by frame. `headers` precede the first frame."""
    frame, first_field, sequence = None, None, h264.SequenceInfo()
    leading_units: list[bytes] = []  # those since the last slice, which belong to the next slice's frame
    for packet in chain([NalPacket(headers, math.nan, math.nan)], packets):
        time, is_first_picture = packet.time, True
        for unit in packet.units:
            leading_units.append(unit)
            nal_type = h264.get_nal_type(unit)
            if nal_type == h264.SPS:
                sequence = h264.parse_sps(unit)
            if h264.is_picture_start(unit):
                current_field = h264.parse_field(unit, sequence)
                if frame and first_field and current_field == replace(first_field, is_bottom=not first_field.is_bottom):
                    first_field = None
                else:
                    if frame:
                        yield frame
                    frame, first_field = CodedFrame(time), current_field
                if is_first_picture or is_annex_b:
                    frame.parsed_packet_count += 1
                time, is_first_picture = math.nan, False
            if nal_type in (h264.SLICE, h264.IDR_SLICE, h264.DEPENDENT_SLICE):
                if frame:
                    frame.units += leading_units
                    leading_units = []
                else:
                    leading_units.pop()  # the file starts within a frame
    if frame:
        yield frame


@contextmanager
def open_frames(streams: MvcStreams, seek_time: float = 0) -> Iterator[Iterator[CodedFrame]]:
    """Read the frames in decoding order, from about `seek_time` seconds on."""
    with ExitStack() as stack:

        def open_stream(index: int, seconds: float) -> tuple[InputContainer, VideoStream]:
            # Each view has its own reader, so that neither is buffered while the other's extent is read.
            container = stack.enter_context(open_unparsed(streams.path))
            stream = container.streams[index]
            assert isinstance(stream, VideoStream)
            if seconds > 0 and stream.time_base:
                _discard_other_streams(container, stream)
                container.seek((stream.start_time or 0) + round(seconds / stream.time_base), stream=stream)
            return container, stream

        container, stream = open_stream(streams.base_index, seek_time)
        extradata = stream.cctx.extradata or b""
        is_annex_b = h264.get_length_size(extradata) is None
        headers = list(iter_nal_units(extradata, None) if is_annex_b else h264.iter_parameter_sets(extradata))
        headers += h264.iter_parameter_sets(read_mvc_record(streams.path, container, stream) or b"")
        packets = iter_nal_packets(container, stream)
        if streams.dependent_index is not None:
            dependent = open_stream(streams.dependent_index, seek_time - DEPENDENT_SEEK_MARGIN)
            packets = merge_views(packets, iter_nal_packets(*dependent))
        yield group_frames(packets, headers, is_annex_b=is_annex_b)


def index_frames(streams: MvcStreams, packets: PacketIndex) -> PacketIndex:
    """Return `packets`, as `index_packets` read them, with one video packet for each frame of both views.

    A frame is shown unless it depends on frames before the first key frame.
    """
    timestamps, is_keyframe, packet_counts = [], [], [0]
    with open_frames(streams) as frames, _show_progress("Finding frames", len(packets.timestamps)) as progress:
        for frame in frames:
            timestamps.append(frame.time)
            is_keyframe.append(frame.is_keyframe)
            packet_counts.append(packet_counts[-1] + frame.parsed_packet_count)
            progress.update(frame.parsed_packet_count)
            if not packets.is_complete and packet_counts[-1] >= len(packets.timestamps):
                break
    tracks = {
        index: replace(track, positions=np.searchsorted(packet_counts, track.positions).astype(np.float64))
        for index, track in packets.tracks.items()
    }
    index = replace(packets, timestamps=np.array(timestamps), is_keyframe=np.array(is_keyframe, bool), tracks=tracks)
    return replace(index, is_shown=find_decodable_frames(index, 0))


def find_decodable_frames(packets: PacketIndex, start: int) -> NDArray[np.bool_]:
    """Return, for each frame, whether it is output when decoding starts at the first key frame from `start` on."""
    gop_numbers = np.cumsum(packets.is_keyframe & (np.arange(len(packets.timestamps)) >= start))
    keyframe_times = packets.timestamps[gop_numbers == 1][:1]
    is_leading = (gop_numbers == 1) & (packets.timestamps < keyframe_times.min(initial=math.inf))  # of an open GOP
    is_decodable: NDArray[np.bool_] = (gop_numbers > 0) & ~is_leading
    return is_decodable


def write_frames(streams: MvcStreams, frame_indices: range, stream_path: Path) -> int:
    """Write the frames with `frame_indices`, in decoding order, as Annex B. Return how many lack the dependent view."""
    with open_frames(streams) as frames, _show_progress("Demuxing", frame_indices.stop) as progress:

        def count_frames() -> Iterator[CodedFrame]:
            for frame in islice(frames, frame_indices.stop):
                progress.update()
                yield frame

        counted_frames = count_frames()
        parameter_sets = _collect_parameter_sets(islice(counted_frames, frame_indices.start))
        return _write_annex_b(stream_path, parameter_sets, counted_frames)


def write_frames_at(streams: MvcStreams, seek_time: float, frame_count: int, stream_path: Path) -> bool:
    """Seek, and write up to `frame_count` frames from the next key frame on. Return False if there is no key frame."""
    with open_frames(streams) as frames:
        parameter_sets = _collect_parameter_sets(islice(frames, 1))
    with open_frames(streams, seek_time) as frames:
        run = list(islice(dropwhile(lambda frame: not frame.is_keyframe, frames), frame_count))
    if run:
        _write_annex_b(stream_path, parameter_sets, run)
    return bool(run)


def _collect_parameter_sets(frames: Iterable[CodedFrame]) -> list[bytes]:
    """Return the distinct parameter sets of `frames`. Each follows those that it replaces, and those it refers to."""
    parameter_sets: dict[bytes, None] = {}
    for frame in frames:
        for unit in frame.units:
            if h264.get_nal_type(unit) in (h264.SPS, h264.SUBSET_SPS, h264.PPS):
                parameter_sets.pop(unit, None)
                parameter_sets[unit] = None
    return sorted(parameter_sets, key=lambda unit: h264.get_nal_type(unit) == h264.PPS)


def _write_annex_b(path: Path, parameter_sets: list[bytes], frames: Iterable[CodedFrame]) -> int:
    base_only_count = 0
    with write_atomically(path) as partial, partial.open("wb") as file:
        file.write(h264.join_annex_b(parameter_sets))
        for frame in frames:
            file.write(h264.join_annex_b(frame.units))
            if not frame.has_dependent_view:
                base_only_count += 1
    return base_only_count


def _show_progress(label: str, frame_count: int) -> tqdm[NoReturn]:
    return tqdm(desc=label, total=frame_count, unit="frame", leave=False, delay=1)
