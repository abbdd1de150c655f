"""Deciding whether the segments of a job of format 1 or 2 are what the current plan would make."""

import re
from pathlib import Path

import av
import numpy as np

from vs_svsr.files import write_atomically
from vs_svsr.jobs.segments import Job
from vs_svsr.layout import Layout
from vs_svsr.media.input.probe import Storage
from vs_svsr.media.output.encode import write_segment

FORMAT_2_RIGHT_FIRST_MARK = re.compile(r"(?<![^\W_])(?:3d)?(?:rl|bt)f?(?:3d)?(?![^\W_])", re.IGNORECASE)
X265_INFO_SEI = re.compile(rb"..\x4e\x01\x05.{16,40}x265 \(build.*", re.DOTALL)  # it describes the host, not the stream


def find_outdated_reason(job: Job, segment_path: Path, device: str | None) -> str | None:
    """Return why the old segment at `segment_path`, and so every old segment, would now differ, or else None."""
    plan, stereo = job.plan, job.plan.stereo
    frame_indices = job.load_frame_indices()
    frames = np.arange(frame_indices.size).reshape(-1, 2).T
    if not np.array_equal(frame_indices, frames if stereo.layout is Layout.FRAMES else frames // 2):
        return "the eyes are now paired by time"
    if stereo.layout_source.startswith("its name"):
        was_right_first = bool(FORMAT_2_RIGHT_FIRST_MARK.search(stereo.files.path.stem)) != stereo.overrides.swap
        if was_right_first != stereo.is_right_first:
            return "the name now gives the other eye order"
    is_converted = stereo.storage is not Storage.PACKED and stereo.views[0].color != stereo.views[1].color
    if is_converted or (stereo.layout is Layout.ROWS and stereo.video.color.format.subsampling_h):
        return "the eyes' colors are now decoded differently"
    if any(stereo.video.crop) or plan.spec.content_size != plan.spec.eye_size:
        return "the frames are now cropped or padded"

    with write_atomically(job.directory / "trial.mkv") as partial:
        write_segment(partial, plan.spec, job.build_clip(device)[0].frames())
        if _read_stream_parameters(partial) != _read_stream_parameters(segment_path):
            return "the size, pixel format, pixel aspect, color tags or encoder headers now differ"
    return None


def _read_stream_parameters(path: Path) -> tuple[object, ...]:
    """All that the segments of one file must share, since only the first one's headers are kept."""
    with av.open(path) as segment:
        stream = segment.streams.video[0]
        context = stream.cctx
        headers = X265_INFO_SEI.sub(b"", context.extradata or b"")
        return (
            (context.name, context.width, context.height, context.pix_fmt, headers),
            (context.colorspace, context.color_primaries, context.color_trc, context.color_range),
            (stream.sample_aspect_ratio, stream.metadata.get("stereo_mode")),
        )
