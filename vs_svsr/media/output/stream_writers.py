"""Writing one audio or subtitle stream on the output's clock: copied, transcoded or converted."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import av.filter
from av.audio import AudioStream
from av.container import OutputContainer
from av.stream import Stream
from av.subtitles.stream import SubtitleStream

MAX_ENCODER_DELAY = 0.1  # seconds; more audio than this before time 0 is a cut, not priming
SYNC_TOLERANCE = 0.002  # a larger gap or overlap in transcoded audio is filled or trimmed
BITS_PER_CHANNEL = 128_000
SUBTITLE_TIME_BASE = Fraction(1, 1000)

type Packet = av.Packet[Any]


class StreamWriter(ABC):
    """Adds a stream to `output`, and turns the source's packets into packets for it. Times are in seconds."""

    def __init__(self, source: Stream, stream: Stream, time_base: Fraction, end_time: float) -> None:
        stream.metadata.update(source.metadata)
        stream.disposition = source.disposition
        stream.time_base = time_base
        self.stream, self.time_base, self.end_time = stream, time_base, end_time
        self.is_matroska = stream.container.format.name == "matroska"
        self.last_ticks: int | None = None

    @abstractmethod
    def write(self, packet: Packet, time: float, duration: float) -> Iterator[Packet]:
        """Yield the output's packets for a source packet that starts at the output time `time`."""

    def flush(self) -> Iterator[Packet]:
        """Yield the packets that remain after the last `write`."""
        return iter(())

    def _retime_packet(self, packet: Packet, time: float, duration: float) -> Packet:
        ticks = round(time / self.time_base)
        if self.last_ticks is not None:  # MP4 requires increasing timestamps, and Matroska non-decreasing ones
            ticks = max(ticks, self.last_ticks if self.is_matroska else self.last_ticks + 1)
        packet.stream, packet.time_base = self.stream, self.time_base
        packet.pts = packet.dts = self.last_ticks = ticks
        packet.duration = round(duration / self.time_base)
        return packet


class AudioCopier(StreamWriter):
    """Copies audio packets. `first_time` is the output time of the first one, which is negative if it is cut off."""

    def __init__(self, source: AudioStream, output: OutputContainer, first_time: float, end_time: float) -> None:
        stream = output.add_stream_from_template(source, opaque=True)
        sample_rate = source.cctx.sample_rate
        super().__init__(source, stream, Fraction(1, sample_rate), end_time)
        # MP4 hides audio before time 0 with an edit list. Matroska can hide only a codec's delay.
        self.start_time = -MAX_ENCODER_DELAY
        if self.is_matroska:
            padding = source.cctx.initial_padding
            if first_time < -MAX_ENCODER_DELAY:
                self.start_time = 0
                padding = padding if padding < MAX_ENCODER_DELAY * sample_rate else 0
            elif -first_time > padding / sample_rate + SYNC_TOLERANCE:
                padding = math.ceil(-first_time * sample_rate)
            stream.cctx.initial_padding = padding

    def write(self, packet: Packet, time: float, duration: float) -> Iterator[Packet]:
        if self.start_time - 1e-6 <= time < self.end_time:
            yield self._retime_packet(packet, time, duration)


class AudioTranscoder(StreamWriter):
    """Decodes audio and encodes it with `codec`, keeping its channels, and its rate and depth where possible."""

    def __init__(self, source: AudioStream, output: OutputContainer, codec: str, end_time: float) -> None:
        self.decoder, encoder = source.cctx, av.Codec(codec, "w")
        rates = sorted(encoder.audio_rates or [self.decoder.sample_rate])
        sample_rate = next((rate for rate in rates if rate >= self.decoder.sample_rate), rates[-1])
        stream = output.add_stream(codec, sample_rate)
        assert isinstance(stream, AudioStream)
        layout = self.decoder.layout
        is_unspecified = layout.name.endswith(" channels")
        stream.cctx.layout = f"{layout.nb_channels}c" if is_unspecified else layout.name
        assert self.decoder.format
        formats = sorted(encoder.audio_formats or [], key=lambda format: format.bits)
        stream.cctx.format = next(
            (format for format in formats if format.bits >= self.decoder.format.bits), formats[-1]
        )
        if not encoder.lossless:
            stream.cctx.bit_rate = layout.nb_channels * min(BITS_PER_CHANNEL, 3 * sample_rate)
        super().__init__(source, stream, Fraction(1, sample_rate), end_time)
        self.encoding_stream = stream
        self.decoder.pkt_timebase = self.source_time_base = Fraction(1, self.decoder.sample_rate)
        self.next_time = 0.0
        self.graph: av.filter.Graph | None = None
        self.input_properties: tuple[str, str, int] | None = None

    def write(self, packet: Packet, time: float, duration: float) -> Iterator[Packet]:
        if time + duration < -1 or time >= self.end_time:  # a second is enough for any decoder to settle
            return
        # The decoder advances this timestamp past any samples that it skips.
        packet.time_base = self.source_time_base
        packet.pts = packet.dts = round(time / self.source_time_base)
        packet.duration = round(duration / self.source_time_base)
        yield from self._decode_packet(packet)

    def flush(self) -> Iterator[Packet]:
        yield from self._decode_packet(None)
        yield from self._drain_graph(is_final=True)
        yield from self.encoding_stream.encode(None)

    def _decode_packet(self, packet: Packet | None) -> Iterator[Packet]:
        frames = []
        with suppress(av.InvalidDataError):  # a corrupt packet becomes silence, as in a player
            frames = self.decoder.decode(packet)
        for frame in frames:
            time = self.next_time if frame.pts is None else float(frame.pts * self.source_time_base)
            frame.time_base, frame.pts = Fraction(1, frame.sample_rate), round(time * frame.sample_rate)
            self.next_time = time + frame.samples / frame.sample_rate
            yield from self._resample_frame(frame)

    def _resample_frame(self, frame: av.AudioFrame) -> Iterator[Packet]:
        properties = frame.format.name, frame.layout.name, frame.sample_rate
        if properties != self.input_properties:  # broadcasts switch between stereo and surround
            yield from self._drain_graph(is_final=True)
            self.graph, self.input_properties = self._build_graph(frame), properties
        assert self.graph
        self.graph.push(frame)
        yield from self._drain_graph(is_final=False)

    def _build_graph(self, frame: av.AudioFrame) -> av.filter.Graph:
        graph, context = av.filter.Graph(), self.encoding_stream.cctx
        assert context.format
        trim = "start=0" if self.end_time == math.inf else f"start=0:end={self.end_time:.6f}"
        output_format = f"sample_fmts={context.format.name}:sample_rates={context.sample_rate}"
        graph.link_nodes(
            graph.add_abuffer(
                sample_rate=frame.sample_rate, format=frame.format, layout=frame.layout, time_base=frame.time_base
            ),
            graph.add("aresample", f"async=1:min_hard_comp={SYNC_TOLERANCE}"),
            graph.add("aformat", f"{output_format}:channel_layouts={context.layout.name}"),
            graph.add("atrim", trim),
            graph.add("abuffersink"),
        ).configure()
        return graph

    def _drain_graph(self, *, is_final: bool) -> Iterator[Packet]:
        if self.graph is None:
            return
        with suppress(av.BlockingIOError, av.EOFError):
            if is_final:
                self.graph.push(None)
            while isinstance(frame := self.graph.pull(), av.AudioFrame):
                yield from self.encoding_stream.encode(frame)


class SubtitleWriter(StreamWriter):
    """Copies subtitles, or converts text subtitles to `codec`."""

    def __init__(self, source: SubtitleStream, output: OutputContainer, codec: str | None, end_time: float) -> None:
        self.decoder = source.cctx
        self.encoder = None
        if codec:
            stream = output.add_stream(codec)
            assert isinstance(stream, SubtitleStream)
            self.decoder.open(strict=False)  # which creates the ASS header that every text encoder needs
            self.encoder = stream.cctx
            self.encoder.subtitle_header, self.encoder.time_base = self.decoder.subtitle_header, SUBTITLE_TIME_BASE
        else:
            stream = output.add_stream_from_template(source, opaque=True)
        super().__init__(source, stream, SUBTITLE_TIME_BASE, end_time)

    def write(self, packet: Packet, time: float, duration: float) -> Iterator[Packet]:
        start, end = max(time, 0), min(time + duration, self.end_time)
        if start >= self.end_time or (end <= 0 and time < 0):
            return
        if self.encoder:
            subtitle = self.decoder.decode2(packet)
            if not subtitle:  # MP4 fills the gaps between subtitles with empty ones
                return
            packet = self.encoder.encode_subtitle(subtitle)
        yield self._retime_packet(packet, start, end - start)
