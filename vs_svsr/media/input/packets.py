"""Reading a file's packet timestamps, and copying a range of its video, without decoding."""

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.stream import Disposition
from numpy.typing import NDArray
from tqdm import tqdm

from vs_svsr.files import write_atomically
from vs_svsr.media.input.containers import can_timestamps_jump, iter_packets, open_container
from vs_svsr.media.timeline import MAX_GAP, Indices, PacketTrack, Times

EXCERPT_RATE = 25
"""An excerpt's timestamps count its packets at this rate, so each decoded frame identifies its packet."""


@dataclass(frozen=True)
class PacketIndex:
    """The timestamps of one video stream's packets, and of every audio and subtitle stream's, in file order."""

    timestamps: Times
    is_keyframe: NDArray[np.bool_]
    is_shown: NDArray[np.bool_]
    """False where an edit list discards the packet's frame."""
    tracks: dict[int, PacketTrack]
    """By stream index. Their `positions` count video packets."""
    audio_starts: dict[int, float]
    """The time of each audio stream's first audible sample, which follows any encoder delay."""
    format_name: str
    can_jump: bool
    is_complete: bool

    @property
    def has_timestamps(self) -> bool:
        """False for a raw stream, and for a file whose packets mostly lack timestamps."""
        return 2 * int(np.isnan(self.timestamps).sum()) < len(self.timestamps)

    def list_shown_packets(self) -> Indices:
        """Return the indices of the video packets that are shown, in presentation order."""
        order = np.lexsort((self.timestamps, np.cumsum(self.is_keyframe)))
        return order[self.is_shown[order]]


def index_packets(path: Path, video_index: int | None, max_duration: float | None = None) -> PacketIndex:
    """Demux `path` to its end, or until `max_duration` seconds of the video stream `video_index` have passed."""
    columns: dict[int, array[float]] = defaultdict(lambda: array("d"))
    video = array("d")
    elapsed, previous_time, is_complete = 0.0, math.nan, True
    with (
        open_container(path) as container,
        tqdm(desc="Reading", total=container.size, unit="B", unit_scale=True, leave=False, delay=1) as progress,
    ):
        streams = [s for s in container.streams if s.type in ("audio", "subtitle") or s.index == video_index]
        time_bases = {stream.index: float(stream.time_base) for stream in streams}
        can_jump = can_timestamps_jump(container)
        is_raw = bool(container.format.flags & av.format.Flags.no_timestamps.value)
        for packet in iter_packets(container, *streams) if streams else ():
            index, time_base = packet.stream_index, time_bases[packet.stream_index]
            ticks = packet.dts if packet.pts is None else packet.pts
            time = math.nan if ticks is None or (is_raw and index == video_index) else ticks * time_base
            if index != video_index:
                columns[index].extend((time, (packet.duration or 0) * time_base, len(video) // 3))
                continue
            video.extend((time, packet.is_keyframe, not packet.is_discard))
            if packet.is_keyframe:
                progress.update(max((packet.pos or 0) - progress.n, 0))
                if 0 < time - previous_time < (MAX_GAP if can_jump else math.inf):
                    elapsed += time - previous_time
                previous_time = time
                if max_duration is not None and elapsed > max_duration:
                    is_complete = False
                    break

        tracks, audio_starts = {}, {}
        for stream in (stream for stream in streams if stream.index in columns):
            timestamps, durations, positions = np.array(columns[stream.index]).reshape(-1, 3).T
            tracks[stream.index] = PacketTrack(timestamps, durations, positions, stream.type == "audio")
            if stream.type == "audio":
                declared_start = math.nan if stream.start_time is None else stream.start_time * time_bases[stream.index]
                audio_starts[stream.index] = float(np.nan_to_num(np.fmax(timestamps[0], declared_start)))
        timestamps, is_keyframe, is_shown = np.array(video).reshape(-1, 3).T
        return PacketIndex(
            timestamps,
            is_keyframe > 0,
            is_shown > 0,
            tracks,
            audio_starts,
            container.format.name,
            can_jump,
            is_complete,
        )


def write_excerpt(path: Path, video_index: int, packets: range, excerpt_path: Path, seek_time: float = 0) -> None:
    """Copy the video packets with the indices `packets` to a file of their own, which is fast to index.

    With `seek_time`, the indices count from the key frame before that many seconds.
    """
    with open_container(path) as container, write_atomically(excerpt_path) as partial:
        stream, format_name = container.streams[video_index], container.format.name.partition(",")[0]
        if seek_time:
            container.seek((container.start_time or 0) + round(seek_time * av.time_base))
        with av.open(partial, "w", format_name if format_name in ("mov", "matroska") else "nut") as excerpt:
            copy = excerpt.add_stream_from_template(stream, opaque=True)
            copy.disposition = stream.disposition & Disposition.multilayer  # it keeps MV-HEVC's second view
            copy.time_base = Fraction(1, EXCERPT_RATE)
            for number, packet in enumerate(islice(iter_packets(container, stream), packets.start, packets.stop)):
                numbered: av.Packet[av.stream.Stream] = av.Packet(bytes(packet))
                numbered.stream, numbered.time_base = copy, Fraction(1, EXCERPT_RATE)
                numbered.pts, numbered.dts, numbered.duration = number, number, 1
                numbered.is_keyframe = packet.is_keyframe
                excerpt.mux(numbered)
