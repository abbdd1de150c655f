"""Writing the output file: the segments' video on the timeline, with the planned streams, chapters and tags."""

import heapq
import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream
from av.video import VideoStream

from vs_svsr.errors import SvsrError
from vs_svsr.media import bitstream, matroska
from vs_svsr.media.input.containers import iter_packets, open_demuxer
from vs_svsr.media.input.probe import StereoInput
from vs_svsr.media.input.source import FileClock
from vs_svsr.media.input.spatial_tags import read_ambisonic_box
from vs_svsr.media.output import mv_hevc
from vs_svsr.media.output.encode import get_frame_packing_type, get_stereo_mode, set_pixel_aspect
from vs_svsr.media.output.options import UnpackedLayout
from vs_svsr.media.output.spatial_tags import is_packing_in_stream, write_spatial_tags
from vs_svsr.media.output.spec import OutputSpec
from vs_svsr.media.output.stream_writers import Packet, StreamWriter
from vs_svsr.media.output.streams import StreamPlan, create_container, create_writer
from vs_svsr.media.timeline import Times

STALE_TAGS = "bps", "duration", "encoder", "number_of_", "_statistics", "stereo_mode", "vendor_id", "alpha_mode"
EXACT_TIME_SCALES = 1, 2, 1000, 2000, 90_000, 180_000
FALLBACK_TIME_SCALE = 360_000


@dataclass(frozen=True)
class VideoTrack:
    """The encoded video of one output file."""

    stereo: StereoInput
    spec: OutputSpec
    segments: Sequence[Path]
    timestamps: Times
    """When each frame starts, and when the last one ends."""
    props: Mapping[str, Any] = field(default_factory=dict)
    """The first source frame's, for its HDR10 metadata."""
    stream_index: int = 0
    """The stream of the segments to take, if they have one for each eye."""


@dataclass(frozen=True)
class Companions:
    """Everything in an output file but its video."""

    streams: Sequence[StreamPlan] = ()
    clocks: Mapping[Path, FileClock] = field(default_factory=dict)
    tags_path: Path | None = None
    """The file whose chapters and tags are kept."""
    end_time: float = math.inf
    """Where the streams and chapters are cut."""


def write_output(path: Path, muxer: str, video: VideoTrack, companions: Companions) -> None:
    """Mux the whole output into `path`, with FFmpeg's muxer `muxer`."""
    with ExitStack() as stack:
        kept = [plan for plan in companions.streams if not plan.omission_reason]
        paths = dict.fromkeys(filter(None, [companions.tags_path, *(plan.path for plan in kept)]))
        sources = {source_path: stack.enter_context(open_demuxer(source_path)) for source_path in paths}
        output = stack.enter_context(create_container(path, muxer))
        stream = _add_video_stream(output, video, stack)
        if companions.tags_path:
            offset = companions.clocks[companions.tags_path].offset
            _copy_tags(sources[companions.tags_path], output, stream, offset, companions.end_time)
        if muxer == "matroska":
            _reserve_projection_bytes(stream, video.spec)

        packet_sources = [_iter_video_packets(video, stream)]
        ambisonic_boxes = {}  # by the index of each audio stream in the output
        for source_path, source in sources.items():
            clock, writers = companions.clocks[source_path], {}
            for plan in (plan for plan in kept if plan.path == source_path):
                if plan.kind in ("attachment", "cover"):
                    packet_sources.append(iter(_add_attachment(plan, source.streams[plan.index], output)))
                elif track := clock.tracks.get(plan.index):
                    first_time = float(np.nanmin(track.timestamps))
                    writers[plan.index] = create_writer(
                        source.streams[plan.index], output, plan.encoder, first_time, companions.end_time
                    )
                    if plan.kind == "audio":
                        box = read_ambisonic_box(source_path, source.streams[plan.index])
                        ambisonic_boxes[writers[plan.index].stream.index] = box
            packet_sources.append(_iter_companion_packets(source, writers, clock))
        written_indices = set()  # MP4 omits a track to which nothing was written
        for packet in heapq.merge(*packet_sources, key=lambda packet: (packet.dts or 0) * float(packet.time_base)):
            written_indices.add(packet.stream_index)
            output.mux(packet)
    if path.is_file():  # a rehearsal writes to the null device
        boxes = [box for index, box in ambisonic_boxes.items() if index in written_indices]
        write_spatial_tags(path, muxer, video.spec, boxes)


def _reserve_projection_bytes(stream: VideoStream, spec: OutputSpec) -> None:
    key = next((key for key in stream.metadata if key.lower() == "title"), "title")
    if name := matroska.pad_track_name(stream.metadata.get(key, ""), spec.projection):
        stream.metadata[key] = name


def _add_video_stream(output: OutputContainer, video: VideoTrack, stack: ExitStack) -> VideoStream:
    source, spec, muxer = video.stereo.video, video.spec, output.format.name
    # PyAV cannot set a stream's side data, but copies it from a template.
    hdr_elements = matroska.build_hdr_elements(video.props)
    template = matroska.add_color_elements(video.segments[0], hdr_elements, keep_stereo_mode=muxer == "matroska")
    template_container = stack.enter_context(av.open(template, "r"))
    stream = output.add_stream_from_template(template_container.streams.video[video.stream_index], opaque=True)
    stream.disposition = Disposition.default
    if spec.layout is UnpackedLayout.MV_HEVC:
        stream.disposition |= Disposition.multilayer
        stream.cctx.extradata = mv_hevc.extract_headers(bytes(next(iter_packets(template_container))))
    if stereo_mode := get_stereo_mode(spec):
        stream.metadata["stereo_mode"] = stereo_mode
    set_pixel_aspect(stream, spec.eye_aspect if muxer == "matroska" else spec.frame_aspect)
    if source.display_matrix and video.stereo.layout:
        stream.set_display_matrix(struct.unpack("=9i", source.display_matrix))
    if stream.name == "hevc" and muxer != "matroska":
        stream.cctx.codec_tag = "hvc1"  # Apple's players accept no other
    stream.time_base = _choose_time_base(video.timestamps, spec.frame_rate)
    return stream


def _choose_time_base(timestamps: Times, frame_rate: Fraction) -> Fraction:
    """Return the coarsest common time base in which every frame's start is exact."""
    for scale in sorted(math.lcm(frame_rate.numerator, scale) for scale in EXACT_TIME_SCALES):
        ticks = timestamps[:-1] * scale
        if scale <= FALLBACK_TIME_SCALE and np.allclose(ticks, ticks.round(), rtol=0, atol=1e-6 * scale):
            return Fraction(1, scale)
    return Fraction(1, FALLBACK_TIME_SCALE)


def _copy_tags(
    source: InputContainer, output: OutputContainer, stream: VideoStream, offset: float, end_time: float
) -> None:
    output.metadata.update(_filter_stale_tags(source.metadata))
    if source.streams.video:
        stream.metadata.update(_filter_stale_tags(source.streams.video[0].metadata))
    chapters = []
    for chapter in source.chapters():
        time_base = float(chapter["time_base"] or 1)
        start = max(chapter["start"] * time_base + offset, 0)
        end = min(chapter["end"] * time_base + offset, end_time)
        if end > 0 and start < end_time:
            chapter["time_base"] = av.AVRational(1, 1_000_000)
            chapter["start"], chapter["end"] = round(1e6 * start), round(1e6 * end)
            chapters.append(chapter)
    output.set_chapters(chapters)


def _filter_stale_tags(tags: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in tags.items() if not name.lower().startswith(STALE_TAGS)}


def _add_attachment(plan: StreamPlan, source: Stream, output: OutputContainer) -> list[Packet]:
    """Add an attachment or cover art. Return the packets that it needs."""
    if plan.kind == "attachment":
        output.add_stream_from_template(source, opaque=True)
        return []
    with open_demuxer(plan.path) as container:
        data = bytes(next(iter_packets(container, container.streams[plan.index])))
    if output.format.name == "matroska":
        subtype = "jpeg" if plan.codec == "mjpeg" else plan.codec
        output.add_attachment(source.metadata.get("filename", f"cover.{subtype}"), f"image/{subtype}", data)
        return []
    packet: Packet = av.Packet(data)
    packet.stream = output.add_stream_from_template(source, opaque=True)
    packet.pts, packet.dts, packet.time_base, packet.is_keyframe = 0, 0, Fraction(1, 1000), True
    return [packet]


def _iter_segment_packets(path: Path, stream_index: int) -> Iterator[Packet]:
    with av.open(path) as segment:
        yield from iter_packets(segment, segment.streams.video[stream_index])


def _iter_video_packets(video: VideoTrack, stream: VideoStream) -> Iterator[Packet]:
    """Yield the segments' packets in decoding order, with the timeline's timestamps."""
    frame_numbers: list[int] = []  # of the frame that each packet shows
    for path in video.segments:
        segment_timestamps = [packet.pts or 0 for packet in _iter_segment_packets(path, video.stream_index)]
        frame_numbers += (len(frame_numbers) + np.argsort(np.argsort(segment_timestamps))).tolist()
    if len(frame_numbers) != (frame_count := len(video.timestamps) - 1):
        raise SvsrError(f"the segments hold {len(frame_numbers)} frames of {frame_count}; run again with --restart.")

    time_base, muxer = stream.time_base, stream.container.format.name
    ticks = (video.timestamps / float(time_base)).round().astype(np.int64)
    steps = np.arange(len(ticks))
    pts = (np.maximum.accumulate(ticks - steps) + steps).tolist()  # rounding must not make two equal
    reorder_delay = max(index - n for index, n in enumerate(frame_numbers))
    dts = [pts[0] + index * (pts[1] - pts[0]) for index in range(-reorder_delay, 0)] + pts
    has_sei, needs_sei = bool(get_frame_packing_type(video.spec)), is_packing_in_stream(video.spec, muxer)
    codec = stream.cctx.codec.canonical_name

    packets = (packet for path in video.segments for packet in _iter_segment_packets(path, video.stream_index))
    for index, (n, packet) in enumerate(zip(frame_numbers, packets, strict=True)):
        if has_sei and not needs_sei:
            packet = _replace_data(packet, bitstream.remove_frame_packing_sei(bytes(packet)))
        elif needs_sei and not has_sei:
            packet = _replace_data(
                packet, bitstream.insert_alternation_sei(bytes(packet), codec, is_left_eye=n % 2 == 0)
            )
        if video.spec.encoder.is_hardware and packet.is_keyframe:  # it reads HDR10 metadata only from side data
            packet = _replace_data(packet, bitstream.insert_hdr10_metadata(bytes(packet), codec, video.props))
        if video.spec.layout is UnpackedLayout.MV_HEVC:
            packet = _replace_data(packet, mv_hevc.convert_packet(bytes(packet)))
        packet.stream, packet.time_base = stream, time_base
        packet.pts, packet.dts, packet.duration = pts[n], dts[index], pts[n + 1] - pts[n]
        yield packet


def _replace_data(packet: Packet, data: bytes) -> Packet:
    edited: Packet = av.Packet(data)
    edited.is_keyframe = packet.is_keyframe
    return edited


def _iter_companion_packets(
    source: InputContainer, writers: Mapping[int, StreamWriter], clock: FileClock
) -> Iterator[Packet]:
    """Yield the output's packets for one file. Its clock may cover only the start of the file, where reading stops."""
    times = {
        index: zip(clock.tracks[index].timestamps, clock.tracks[index].durations, strict=True) for index in writers
    }
    remaining_count = sum(len(clock.tracks[index].timestamps) for index in writers)
    packets = iter_packets(source, *(source.streams[index] for index in writers))
    while remaining_count and (packet := next(packets, None)) is not None:
        if timing := next(times[packet.stream_index], None):
            remaining_count -= 1
            if not math.isnan(timing[0]):
                yield from writers[packet.stream_index].write(packet, *timing)
    for writer in writers.values():
        yield from writer.flush()
