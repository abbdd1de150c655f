"""Deciding what happens to each stream other than the video: copied, transcoded, or left out."""

import io
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import av
from av.audio import AudioStream
from av.container import OutputContainer
from av.stream import Disposition, Stream
from av.subtitles.stream import SubtitleStream

from vs_svsr.errors import SvsrError
from vs_svsr.media.input.containers import iter_packets, open_container, open_demuxer
from vs_svsr.media.output.stream_writers import AudioCopier, AudioTranscoder, StreamWriter, SubtitleWriter

LOSSLESS_CODECS = "flac", "alac", "pcm_s24le"
LOSSY_CODECS = "aac", "libopus", *LOSSLESS_CODECS
TEXT_CODECS = {"matroska": "srt", "mp4": "mov_text", "mov": "mov_text"}
SEARCHED_PACKET_COUNT, TRIAL_PACKET_COUNT = 3000, 30
# ISO 639-2 has a second code for these languages, and containers differ in which they use.
LANGUAGE_ALIASES = dict(
    pair.split(":")
    for pair in """alb:sqi arm:hye baq:eus bur:mya chi:zho cze:ces dut:nld fre:fra geo:kat ger:deu gre:ell ice:isl
    mac:mkd mao:mri may:msa per:fas rum:ron slo:slk tib:bod wel:cym""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class StreamPlan:
    """What happens to one stream."""

    path: Path
    index: int
    label: str
    """What `--audio` and `--subtitles` call it: its index, or `1:index` in the right eye's file."""
    kind: str
    """FFmpeg's stream type, or "cover"."""
    codec: str
    language: str | None
    encoder: str | None = None
    """The codec to transcode to. None copies the stream."""
    omission_reason: str | None = None

    @property
    def name(self) -> str:
        """The stream's label, type, codec and language."""
        return f"{self.label} ({', '.join(filter(None, [self.kind, self.codec, self.language]))})"

    def __str__(self) -> str:
        if self.omission_reason:
            return f"{self.name}: left out, because {self.omission_reason}"
        return f"{self.name}: {f'transcoded to {self.encoder}' if self.encoder else 'copied'}"


def create_container(file: Path | str | io.BytesIO, muxer: str) -> OutputContainer:
    """Open an output with the options that every output needs."""
    options = {"strict": "unofficial"}  # MP4's stereo and projection boxes count as unofficial
    if muxer == "matroska":
        options["default_mode"] = "passthrough"
    return av.open(file, "w", muxer, container_options=options)


def create_writer(
    source: Stream, output: OutputContainer, encoder: str | None, first_time: float = 0, end_time: float = math.inf
) -> StreamWriter:
    """Add an audio or subtitle stream to `output`. Its first packet is at `first_time`, and it is cut at `end_time`."""
    if isinstance(source, SubtitleStream):
        return SubtitleWriter(source, output, encoder, end_time)
    assert isinstance(source, AudioStream)
    if encoder:
        return AudioTranscoder(source, output, encoder, end_time)
    return AudioCopier(source, output, first_time, end_time)


def plan_streams(
    video_indices: Mapping[Path, Collection[int] | None], muxer: str, selections: Mapping[str, str]
) -> tuple[StreamPlan, ...]:
    """Try each stream of each file in the muxer, and return what will happen to it.

    `video_indices` gives each file's upscaled video streams, or None if its video is irrelevant. `selections` gives
    the values of `--audio` and `--subtitles`, under "audio" and "subtitle".
    """
    plans = list(_list_streams(video_indices))
    selected = {plan for kind, selection in selections.items() for plan in _select_streams(plans, kind, selection)}
    return tuple(
        replace(plan, omission_reason="it is not selected")
        if plan.kind in selections and plan not in selected
        else _decide_action(plan, muxer)
        for plan in plans
    )


def _list_streams(video_indices: Mapping[Path, Collection[int] | None]) -> Iterator[StreamPlan]:
    for file_index, (path, upscaled) in enumerate(video_indices.items()):
        with open_container(path) as container:
            for stream in container.streams:
                kind = "cover" if stream.disposition & Disposition.attached_pic else stream.type
                if kind != "video" or (upscaled is not None and stream.index not in upscaled):
                    label = f"{file_index}:{stream.index}" if file_index else str(stream.index)
                    codec = stream.cctx.codec.canonical_name if stream.cctx else stream.name or ""
                    language = None if stream.language == "und" else stream.language
                    yield StreamPlan(path, stream.index, label, kind, codec, language)


def _select_streams(plans: list[StreamPlan], kind: str, selection: str) -> Iterator[StreamPlan]:
    def normalize_language(code: str) -> str:
        return LANGUAGE_ALIASES.get(code.lower(), code.lower())

    candidates = [plan for plan in plans if plan.kind == kind]
    for item in (item.strip().lower() for item in selection.split(",")):
        language = normalize_language(item)
        matches = [
            p for p in candidates if item in ("all", p.label) or normalize_language(p.language or "und") == language
        ]
        if not matches and item not in ("all", "none"):
            flag = "--audio" if kind == "audio" else "--subtitles"
            choices = ", ".join([*(plan.name for plan in candidates), "all", "none"])
            raise SvsrError(f"{flag} {item} matches no stream; choose an index or a language from {choices}.")
        yield from matches


def _decide_action(plan: StreamPlan, muxer: str) -> StreamPlan:
    def omit(reason: str) -> StreamPlan:
        return replace(plan, omission_reason=reason)

    if plan.kind == "video":
        return omit("it is not the stereo video")
    if plan.kind == "attachment":
        return plan if muxer == "matroska" else omit("only .mkv holds attachments")
    if plan.kind == "cover":
        return plan if muxer == "matroska" or plan.codec in ("mjpeg", "png", "bmp") else omit("only .mkv holds it")
    if plan.kind not in ("audio", "subtitle"):
        return omit("it is a data track")

    with open_container(plan.path) as container:
        stream = container.streams[plan.index]
        if stream.cctx is None:
            return omit("FFmpeg can neither copy nor decode it")
        if isinstance(stream, AudioStream) and not (stream.cctx.sample_rate and stream.cctx.layout.nb_channels):
            return omit("it is empty")
        encoders = _list_encoders(stream, muxer)
    for encoder in (None, *encoders):
        if _can_write(plan, muxer, encoder):
            return replace(plan, encoder=encoder)
    if plan.kind == "subtitle" and muxer != "matroska" and _can_write(plan, "matroska", None):
        raise SvsrError(
            f"stream {plan.name} of {plan.path} is bitmap subtitles, which only Matroska holds; "
            "write .mkv, or leave it out with --subtitles."
        )
    if plan.kind == "audio" and _can_decode(plan.path, plan.index):
        raise SvsrError(f"stream {plan.name} of {plan.path} fits no audio codec here; leave it out with --audio.")
    return omit("FFmpeg can neither copy nor decode it")


def _list_encoders(stream: Stream, muxer: str) -> tuple[str, ...]:
    """The codecs to try if the stream cannot be copied, in order of preference."""
    assert stream.cctx
    codec = stream.cctx.codec
    if stream.type == "subtitle":
        return (TEXT_CODECS[muxer],) if codec.text_sub else ()
    is_lossless = codec.lossless and (not codec.lossy or codec.name != "dca" or "MA" in (stream.profile or ""))
    return LOSSLESS_CODECS if is_lossless else LOSSY_CODECS


def _can_write(plan: StreamPlan, muxer: str, encoder: str | None) -> bool:
    """Mux the stream's first packets, and decode the result: some muxers accept what no demuxer can read back."""
    file, packet_count = io.BytesIO(), 0
    try:
        with open_demuxer(plan.path) as container, create_container(file, muxer) as output:
            writer = create_writer(container.streams[plan.index], output, encoder, first_time=-1)
            output.start_encoding()
            packets = islice(iter_packets(container), SEARCHED_PACKET_COUNT if plan.kind == "audio" else 0)
            time = 0.0
            for packet in islice(
                (p for p in packets if p.stream_index == plan.index and not p.is_discard), TRIAL_PACKET_COUNT
            ):
                duration = float((packet.duration or 1) * packet.time_base)
                output.mux(list(writer.write(packet, time, duration)))
                time += duration
                packet_count += 1
            output.mux(list(writer.flush()))
        file.seek(0)
        return not packet_count or _can_decode(file, 0)
    except av.FFmpegError, ValueError:
        return False


def _can_decode(file: Path | io.BytesIO, stream_index: int) -> bool:
    with av.open(file, "r") as container:
        if not container.streams:  # MP4 omits a track to which nothing was written
            return False
        stream = container.streams[stream_index]
        for packet in islice(container.demux(stream), SEARCHED_PACKET_COUNT) if stream.cctx else ():
            try:
                if packet.decode():
                    return True
            except av.FFmpegError:  # a recording may start in the middle of a packet
                continue
    return False
