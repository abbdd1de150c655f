"""Upscaling and encoding the middle of a few frames, to estimate a whole job's time and size."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from statistics import fmean

import av
import vapoursynth as vs

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size, ceil_div, round_down
from vs_svsr.jobs.graph import build_output_eyes
from vs_svsr.jobs.plan import JobPlan
from vs_svsr.media.input.containers import iter_packets
from vs_svsr.media.input.decoding import Eyes
from vs_svsr.media.margins import Margins
from vs_svsr.media.output.encode import write_segment, write_trial_segment
from vs_svsr.media.output.encoders import ENCODERS
from vs_svsr.media.output.options import OutputOptions, UnpackedLayout
from vs_svsr.media.output.spec import OutputSpec
from vs_svsr.plugin.packing import Join

CPU_REGION, GPU_REGION = Size(384, 216), Size(1280, 720)
KEYFRAME_INTERVAL = 250  # the default of x264 and x265


@dataclass(frozen=True)
class Measurement:
    """The cost of one stereo pair at the full frame size, and the upscaled region that it was measured on."""

    eyes: Eyes
    network_seconds: float
    encoder_seconds: float = 0
    keyframe_bytes: float = 0
    other_frame_bytes: float = 0


def restrict_to_region(plan: JobPlan, device: str) -> JobPlan:
    """Return a plan for the middle of each eye, small enough to upscale in seconds on `device`."""
    limit, full_size, spec = CPU_REGION if device == "cpu" else GPU_REGION, plan.input_size, plan.spec
    left, top = (round_down(max(side - maximum, 0) // 2, 4) for side, maximum in zip(full_size, limit, strict=True))
    crop = Margins(*(old + new for old, new in zip(plan.crop, (left, left, top, top), strict=True)))
    sides = zip(spec.content_size, crop.crop(plan.stereo.eye_size), full_size, strict=True)
    size = Size(*(output if part == whole else 2 * ceil_div(output * part, 2 * whole) for output, part, whole in sides))
    return replace(plan, crop=crop, bars=Margins(), spec=replace(spec, content_size=size, eye_size=size))


def measure_run(plan: JobPlan, eyes: Eyes, device: str) -> Measurement:
    """Upscale and encode the middle of a run of pairs, and scale the costs to the plan's full frames."""
    region = restrict_to_region(plan, device)
    left, right = build_output_eyes(region, eyes, device)
    clip = Join(left, right, plan.spec.packing)
    start_time = time.perf_counter()
    frames = [clip.get_frame(0)]
    if len(left) > 1:  # the first pair also fills the ring buffer, so it is not timed
        start_time = time.perf_counter()
    frames += clip[1:].frames(close=False) if len(clip) > 1 else []
    pair_seconds = (time.perf_counter() - start_time) / max(len(left) - 1, 1)
    area_ratio = plan.bars.crop(plan.input_size).pixel_count / region.input_size.pixel_count
    measurement = Measurement((left, right), area_ratio * pair_seconds)
    return _measure_encoder(region.spec, frames, measurement, area_ratio) if plan.spec.encoder_name else measurement


def _measure_encoder(
    region_spec: OutputSpec, frames: Sequence[vs.VideoFrame], measurement: Measurement, area_ratio: float
) -> Measurement:
    pair_count = len(measurement.eyes[0])
    with tempfile.TemporaryDirectory() as temp_directory:
        path, start_time = Path(temp_directory, "sample.mkv"), time.perf_counter()
        write_segment(path, region_spec, frames)
        seconds = time.perf_counter() - start_time
        with av.open(path) as segment:
            sizes = [packet.size for packet in iter_packets(segment)]
    packets_per_pair = len(sizes) // pair_count
    keyframe_bytes, other_bytes = sum(sizes[:packets_per_pair]), sum(sizes[packets_per_pair:])
    return replace(
        measurement,
        encoder_seconds=area_ratio * seconds / pair_count,
        keyframe_bytes=area_ratio * keyframe_bytes,
        other_frame_bytes=area_ratio * other_bytes / max(pair_count - 1, 1),
    )


def describe_estimate(plan: JobPlan, measurements: Sequence[Measurement], pair_count: int, device: str) -> str:
    """Return the job's estimated time and video size as a sentence without its period."""
    network_seconds = min(measurement.network_seconds for measurement in measurements)
    encoder_seconds = min(measurement.encoder_seconds for measurement in measurements)
    # On a GPU the two stages overlap, and on a CPU they share the cores.
    pair_seconds = network_seconds + encoder_seconds if device == "cpu" else max(network_seconds, encoder_seconds)
    text = f"About {timedelta(seconds=max(round(pair_seconds * pair_count), 1))} for {pair_count:,} pairs on {device}"
    if not plan.spec.encoder_name:
        return text
    keyframe_count = ceil_div(pair_count, min(plan.options.segment, KEYFRAME_INTERVAL))
    video_bytes = fmean(
        keyframe_count * measurement.keyframe_bytes + (pair_count - keyframe_count) * measurement.other_frame_bytes
        for measurement in measurements
    )
    limit = "the network"
    if encoder_seconds > network_seconds:
        limit = plan.spec.encoder_name
        if hardware_encoder := find_hardware_encoder(plan.spec):
            limit += f" (--encoder {hardware_encoder} works here, in hardware)"
    return f"{text}, limited by {limit}, and about {_format_bytes(video_bytes)} of video"


def find_hardware_encoder(spec: OutputSpec) -> str | None:
    """Return a hardware encoder that could replace `spec`'s software one, having encoded a frame with it, or None."""
    format = spec.format
    if spec.encoder.is_hardware or spec.layout is UnpackedLayout.MV_HEVC or not format.subsampling_h:
        return None
    with tempfile.TemporaryDirectory() as temp_directory:
        for name, encoder in ENCODERS.items():
            if encoder.is_hardware and encoder.max_bit_depth >= format.bits_per_sample:
                with suppress(SvsrError):
                    trial_spec = replace(spec, encoder_name=name, options=OutputOptions())
                    write_trial_segment(Path(temp_directory, "trial.mkv"), trial_spec)
                    return name
    return None


def _format_bytes(count: float) -> str:
    unit, name = next(((unit, name) for unit, name in ((1e9, "GB"), (1e6, "MB")) if count >= unit), (1e3, "kB"))
    return f"{count / unit:,.1f} {name}"
