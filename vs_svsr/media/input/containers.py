"""Opening a media file, and rejecting one that is corrupt or truncated."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream
from av.video import VideoStream

from vs_svsr.errors import SvsrError
from vs_svsr.media import matroska

DEPENDENT_VIEW_PID, MVC_STREAM_TYPE = 0x1012, "\x20\0\0\0"  # on Blu-ray, and in any MPEG-TS
RAW_H264_SUFFIXES = ".264", ".avc", ".h264", ".mvc"
PROBED_PACKET_COUNT = 300


def open_demuxer(path: Path, options: dict[str, str] | None = None) -> InputContainer:
    """Open an input with FFmpeg's format `options`. Every input that is demuxed must be opened through this."""
    container = av.open(path, "r", "h264" if _is_raw_h264(path) else None, container_options=options)
    for stream in list_dependent_streams(container):
        stream.discard = Discard.all  # FFmpeg's parser would buffer the whole stream, in search of a frame
    return container


def _is_raw_h264(path: Path) -> bool:
    """FFmpeg's own detection counts MVC's NAL units as errors."""
    if path.suffix.lower() not in RAW_H264_SUFFIXES:
        return False
    with path.open("rb") as file:
        return re.match(rb"\0\0\0?\x01[\x01-\x7f]", file.read(5)) is not None


def list_dependent_streams(container: InputContainer) -> list[VideoStream]:
    """Return the MPEG-TS streams that hold MVC's dependent view alone. They have no SPS, and so no size."""
    return [
        stream
        for stream in container.streams.video
        if container.format.name == "mpegts" and stream.cctx and stream.cctx.name == "h264" and not stream.cctx.width
        if stream.id == DEPENDENT_VIEW_PID or stream.cctx.codec_tag == MVC_STREAM_TYPE
    ]


@contextmanager
def open_container(path: Path, options: dict[str, str] | None = None) -> Iterator[InputContainer]:
    """Open `path` for demuxing. Raise `SvsrError` if it cannot be opened, or if FFmpeg fails on it in the block."""
    if not path.stat().st_size:
        raise SvsrError(f"{path} is empty; copy it again.")
    try:
        with open_demuxer(path, options) as container:
            yield container
    except av.FFmpegError as error:
        raise SvsrError(
            f"{path} is not a video, or is corrupt or truncated ({error.strerror}); check the file."
        ) from error


def to_fraction(value: Any, default: Fraction = Fraction(1)) -> Fraction:
    """Convert PyAV's rational, whose zero means "unknown"."""
    return Fraction(value.numerator, value.denominator) if value and value.denominator else default


def iter_packets(container: InputContainer, *streams: Stream) -> Iterator[av.Packet[Any]]:
    """Yield the packets of `streams`, or of all streams, without the empty ones that end PyAV's demuxing."""
    return (packet for packet in container.demux(*streams) if packet.size)


def can_timestamps_jump(container: InputContainer) -> bool:
    """Whether the format allows discontinuities, as MPEG-TS and MPEG-PS do. Its declared duration may then be wrong."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def list_moving_streams(container: InputContainer) -> list[VideoStream]:
    """Return the video streams that are neither cover art nor MVC's dependent view."""
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    return [stream for stream in streams if stream not in list_dependent_streams(container)]


def list_video_streams(path: Path, container: InputContainer) -> list[VideoStream]:
    """Return the video streams, without cover art and one-frame thumbnail tracks. There is at least one."""
    streams = list_moving_streams(container)
    if not streams or container.format.name == "tty":
        raise SvsrError(f"{path} contains no video, or is truncated; give a complete stereo video or photo.")
    if len(streams) == 1:
        return streams
    with open_demuxer(path) as second_reader:
        packets = iter_packets(second_reader, *(second_reader.streams[stream.index] for stream in streams))
        packet_counts = Counter(packet.stream_index for packet in islice(packets, PROBED_PACKET_COUNT))
    return [stream for stream in streams if packet_counts[stream.index] > 1] or streams


def check_not_truncated(path: Path, container: InputContainer) -> None:
    """Compare the file's size with the one that its header declares, since demuxers stop silently at the end."""
    if "matroska" in container.format.name:
        declared_size = matroska.read_declared_size(path)
    elif container.format.name == "avi":
        with path.open("rb") as file:
            declared_size = 8 + int.from_bytes(file.read(8)[4:], "little")
    else:
        last_entries = [stream.index_entries[-1] for stream in container.streams if len(stream.index_entries)]
        declared_size = max((entry.pos + entry.size for entry in last_entries), default=0)
    if declared_size > (size := path.stat().st_size):
        raise SvsrError(
            f"{path} is truncated ({size:,} of {declared_size:,} bytes); copy it again, or remux what remains."
        )


def decode_frames(container: InputContainer, stream: VideoStream) -> Iterator[av.VideoFrame]:
    """Yield frames from the current position, skipping the corrupt packets with which a recording may start."""
    for packet in container.demux(stream):
        with suppress(av.InvalidDataError):
            yield from packet.decode()


def sample_frames(path: Path, stream_index: int, count: int, run_length: int = 1) -> Iterator[list[av.VideoFrame]]:
    """Yield up to `count` runs of `run_length` consecutive frames from throughout the file, without indexing it."""
    with open_container(path) as container:
        stream = container.streams[stream_index]
        assert isinstance(stream, VideoStream)
        first_frames = list(islice(decode_frames(container, stream), run_length))
        if first_frames:
            yield first_frames
        seen_timestamps = {frame.pts for frame in first_frames}
        for index in range(1, count if container.duration else 0):
            with suppress(av.FFmpegError):  # a raw stream cannot seek
                container.seek((container.start_time or 0) + (container.duration or 0) * index // count)
                frames = list(islice(decode_frames(container, stream), run_length))
                if frames and frames[0].pts not in seen_timestamps:
                    seen_timestamps.add(frames[0].pts)
                    yield frames
