"""A job's directory, and making the segments in it."""

import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import vapoursynth as vs

from vs_svsr.files import write_atomically
from vs_svsr.geometry import ceil_div
from vs_svsr.jobs.graph import build_output_clip
from vs_svsr.jobs.plan import JobPlan
from vs_svsr.media import matroska
from vs_svsr.media.input.containers import iter_packets
from vs_svsr.media.input.source import Source, reopen_eyes
from vs_svsr.media.output.encode import write_segment
from vs_svsr.media.timeline import Indices

FRAME_INDICES = "frame-indices.npy"
SEGMENT_PATTERN = "[0-9]*.mkv"


def get_job_directory(output: Path) -> Path:
    """Return the directory of an unfinished job. It is beside the output, so that the result moves atomically."""
    name_digest = hashlib.sha256(
        bytes(Path(output.name))
    ).hexdigest()  # a long name with a suffix could exceed NAME_MAX
    return output.with_name(f".svsr-{name_digest[:16]}")


def clear_job_directory(directory: Path) -> None:
    """Delete all but the lock. Segments go first: without a manifest, they would be taken for a corrupt job."""
    for path in [*directory.glob(SEGMENT_PATTERN), *directory.iterdir()]:
        if path.name != ".lock":
            path.unlink(missing_ok=True)


def remove_if_unused(directory: Path) -> None:
    """Delete the job directory if it holds no segment, and so no work."""
    if directory.is_dir() and not any(directory.glob(SEGMENT_PATTERN)):
        shutil.rmtree(directory, ignore_errors=True)


@dataclass(frozen=True)
class Job:
    """All that a process, here or on a cluster, needs to make any segment."""

    directory: Path
    plan: JobPlan
    pairs: range
    """The pairs to output, as indices into the directory's frame indices."""
    fingerprint: str
    """Of the input and the models, so that a worker does not reuse its graph after a file has changed."""

    @staticmethod
    def create(directory: Path, plan: JobPlan, source: Source, fingerprint: str) -> Job:
        """Store the source's frame indices in `directory`, where every worker reads them."""
        with write_atomically(directory / FRAME_INDICES) as partial:
            np.save(partial, source.frame_indices)
        return Job(directory, plan, source.pairs, fingerprint)

    @property
    def segment_indices(self) -> range:
        """The index of every segment."""
        return range(ceil_div(len(self.pairs), self.plan.options.segment))

    def get_frames(self, segment_index: int) -> range:
        """Return the frames of the output clip that a segment holds."""
        pair_count, frames_per_pair = self.plan.options.segment, self.plan.spec.packing.frames_per_pair
        pairs = self.pairs[segment_index * pair_count : (segment_index + 1) * pair_count]
        return range(pairs.start * frames_per_pair, pairs.stop * frames_per_pair)

    def get_segment_path(self, segment_index: int) -> Path:
        """Return where a finished segment is stored."""
        return self.directory / f"{segment_index:06}.mkv"

    def is_finished(self, segment_index: int) -> bool:
        """Whether the segment exists, matches its checksums, and has all its frames."""
        path = self.get_segment_path(segment_index)
        if not (path.exists() and matroska.has_valid_checksums(path)):
            return False
        with av.open(path) as segment:
            packet_count = sum(1 for _ in iter_packets(segment, segment.streams.video[0]))
        return packet_count == len(self.get_frames(segment_index))

    def load_frame_indices(self) -> Indices:
        """Return the `Source.frame_indices` that the job was created with."""
        indices: Indices = np.load(self.directory / FRAME_INDICES)
        return indices

    def build_clip(self, device: str | None) -> vs.VideoNode:
        """Return the output clip of the whole job, so that a segment's ends have their true neighbors."""
        eyes = reopen_eyes(self.plan.stereo, self.directory, self.load_frame_indices())
        return build_output_clip(self.plan, eyes, device)


def make_segment(job: Job, clip: vs.VideoNode, segment_index: int, on_frame: Callable[[], None] = lambda: None) -> None:
    """Encode one segment of `clip`, which `job.build_clip` returned."""
    frames = job.get_frames(segment_index)
    with write_atomically(job.get_segment_path(segment_index)) as partial:
        # A few requests keep the device busy. One for each core would only fill memory with huge frames.
        rendered = clip[frames.start : frames.stop].frames(prefetch=4, backlog=8)
        write_segment(partial, job.plan.spec, rendered, on_frame)
