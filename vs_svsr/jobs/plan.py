"""The job plan: every decision about a job, made and checked before any frame is upscaled."""

import os
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
import vapoursynth as vs
from vstools import Matrix

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size, round_down
from vs_svsr.jobs.options import JobOptions
from vs_svsr.media.images import IMAGE_FORMATS, MAX_JPEG_SIDE
from vs_svsr.media.input.black_bars import measure_black_bars
from vs_svsr.media.input.decoding import get_view_path
from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.probe import StereoInput, probe_input
from vs_svsr.media.input.time_range import TimeRange
from vs_svsr.media.margins import Margins
from vs_svsr.media.output.encode import build_codec_options, write_trial_segment
from vs_svsr.media.output.encoders import MUXERS
from vs_svsr.media.output.mux import Companions, VideoTrack, write_output
from vs_svsr.media.output.options import UnpackedLayout
from vs_svsr.media.output.spatial_tags import describe_spatial_tags
from vs_svsr.media.output.spec import OutputSpec, specify_output
from vs_svsr.media.output.streams import StreamPlan, plan_streams
from vs_svsr.plugin.validation import check_size

CROP_SAMPLE_COUNT, BAR_SAMPLE_COUNT = 100, 10
BAR_GUARD = 8  # rows of black that the network still sees, so that it treats the image's edge as in a full frame
MIN_SKIPPED_FRACTION = 0.05


@dataclass(frozen=True)
class JobPlan:
    """What a job will read, compute and write."""

    stereo: StereoInput
    options: JobOptions
    suffix: str
    """The output's, in lower case."""
    crop: Margins
    """What is removed from each input eye."""
    bars: Margins
    """The black bars inside `crop`, which are kept but bypass the network."""
    spec: OutputSpec
    streams: tuple[StreamPlan, ...] = ()

    @property
    def input_size(self) -> Size:
        """The size of one eye as it is upscaled."""
        return self.crop.crop(self.stereo.eye_size)

    @property
    def muxer(self) -> str:
        """FFmpeg's muxer for the output. A photo has none."""
        return MUXERS[self.suffix]

    @property
    def tags_path(self) -> Path | None:
        """The file whose chapters and tags the output keeps."""
        files = self.stereo.files
        return self.options.streams.streams_from or (None if files.is_images or files.is_script else files.path)


def make_plan(files: InputFiles, options: JobOptions, suffix: str) -> JobPlan:
    """Plan a job whose output has the suffix `suffix`. Raise `SvsrError` for anything that would fail later."""
    stereo, suffix = probe_input(files, options.input), suffix.lower()
    _check_time_range(stereo, options.time_range)
    crop = _resolve_crop(stereo, options)
    input_size = crop.crop(stereo.eye_size)
    check_size(input_size)
    if files.is_photo and IMAGE_FORMATS[suffix] == "JPEG":
        options = replace(options, output=replace(options.output, depth=8))
    spec = specify_output(stereo, input_size, options.output, suffix)
    plan = JobPlan(stereo, options, suffix, crop, Margins(), spec)
    if files.is_photo:
        if IMAGE_FORMATS[suffix] == "JPEG" and max(spec.frame_size) > MAX_JPEG_SIDE:
            raise SvsrError(
                f"{spec.frame_size} is past JPEG's {MAX_JPEG_SIDE} pixels a side; write .png, or lower --scale."
            )
        return plan
    rehearse_muxing(plan, Companions())
    return replace(plan, bars=_find_skippable_bars(plan), streams=_plan_streams(plan))


def rehearse_muxing(plan: JobPlan, companions: Companions) -> None:
    """Run the real encoder on one frame, and the real muxer on that frame and `companions`, discarding the result."""
    with tempfile.TemporaryDirectory() as temp_directory:
        segment = Path(temp_directory, "trial.mkv")
        write_trial_segment(segment, plan.spec)
        video = VideoTrack(plan.stereo, plan.spec, [segment], np.array([0, float(1 / plan.spec.frame_rate)]))
        try:
            write_output(Path(os.devnull), plan.muxer, video, companions)
        except SvsrError:
            raise
        except (av.FFmpegError, ValueError) as error:
            if companions.streams:
                problem, remedy = "one of the input's other streams", "leave it out with --audio or --subtitles"
            else:
                problem, remedy = f"{plan.spec.encoder_name} video", "write .mkv, or choose another --encoder"
            raise SvsrError(f"{plan.suffix} cannot hold {problem} ({error}); {remedy}.") from error


def _check_time_range(stereo: StereoInput, time_range: TimeRange) -> None:
    """Reject what the declared duration shows to be empty. The timeline checks the rest."""
    video, start = stereo.video, time_range.start or 0
    duration = float(len(stereo.files.left) / stereo.frame_rate) if stereo.files.is_images else video.duration
    if duration is None or video.can_timestamps_jump:
        return
    if start >= duration or (time_range.end is not None and time_range.end <= start):
        time_range.reject(stereo.files.path, duration)


def _resolve_crop(stereo: StereoInput, options: JobOptions) -> Margins:
    crop, size = options.output.crop or Margins(), stereo.eye_size
    if crop == "auto":
        return Margins(*(round_down(margin, 2) for margin in measure_black_bars(stereo, CROP_SAMPLE_COUNT)))
    if min(crop.crop(size)) < 1:
        raise SvsrError(
            f"--crop {crop} leaves nothing of an eye of {size}; "
            f"keep left + right under {size.width}, and top + bottom under {size.height}."
        )
    return crop


def _find_skippable_bars(plan: JobPlan) -> Margins:
    stereo, size = plan.stereo, plan.input_size
    if stereo.video.color.format.color_family != plan.spec.format.color_family:
        return Margins()  # the filter chooses the matrix of a converted frame, which the bars would have to match
    measured = measure_black_bars(stereo, BAR_SAMPLE_COUNT)
    remaining = (bar - cropped - BAR_GUARD for bar, cropped in zip(measured, plan.crop, strict=True))
    bars = Margins(*(round_down(max(margin, 0), 8) for margin in remaining))
    skipped_fraction = 1 - bars.crop(size).pixel_count / size.pixel_count
    is_on_chroma_grid = size.width % 4 == 0 and size.height % 2 == 0
    return bars if skipped_fraction >= MIN_SKIPPED_FRACTION and is_on_chroma_grid else Margins()


def _plan_streams(plan: JobPlan) -> tuple[StreamPlan, ...]:
    stereo, options = plan.stereo, plan.options.streams
    video_indices: dict[Path, Collection[int] | None] = {}
    if options.streams_from:
        video_indices[options.streams_from] = None
    elif plan.tags_path:
        for view_index, view in enumerate(stereo.views):
            path = get_view_path(stereo, view_index)
            video_indices[path] = {*(video_indices.get(path) or ()), view.stream_index}
        if stereo.mvc_video:
            video_indices[stereo.files.path] = stereo.mvc_video.streams.indices
    return plan_streams(video_indices, plan.muxer, {"audio": options.audio, "subtitle": options.subtitles})


def describe_plan(plan: JobPlan, device: str, model_separator: str = " + ") -> list[tuple[str, str]]:
    """Return the plan as labeled lines. `device` says where, and in which precision, the network runs."""
    stereo, spec, network = plan.stereo, plan.spec, plan.options.network
    lines = [("Layout", _describe_layouts(plan)), ("Size", _describe_sizes(plan))]
    if not stereo.files.is_photo:
        lines.append(("Frames", _describe_frames(plan)))
    color = stereo.video.color
    tags = ""
    if color.format.color_family != vs.RGB:
        tags = f", {Matrix(color.matrix).name}, {'full' if color.is_full_range else 'limited'} range"
    lines.append(("Color", f"{color.format.name} to {spec.format.name}{tags}{', HDR' if color.is_hdr else ''}"))
    lines += [("Spatial", text) for text in describe_spatial_tags(stereo, spec, MUXERS.get(plan.suffix), plan.streams)]
    model_settings = [f"{network.filter} {model_separator.join(network.model)} ×{spec.scale}"]
    if network.restore:
        model_settings.append(f"restore {network.restore:g}")
    if network.ensemble:
        model_settings.append("self-ensemble")
    lines.append(("Model", f"{', '.join(model_settings)}, on {device}"))
    if spec.encoder_name:
        settings = [f"{name}={value}" for name, value in build_codec_options(spec, {}).items()]
        lines.append(("Encoder", " ".join([spec.encoder_name, *settings])))
    return lines + [("Stream", str(stream)) for stream in plan.streams]


def _describe_layouts(plan: JobPlan) -> str:
    stereo, spec = plan.stereo, plan.spec
    input_layout = f"{stereo.layout} (by {stereo.layout_source})" if stereo.layout else stereo.storage.value
    input_order, output_order = (", right eye first" if side.is_right_first else "" for side in (stereo, spec))
    return f"{input_layout}{input_order}, to {spec.layout}{output_order}"


def _describe_sizes(plan: JobPlan) -> str:
    stereo, spec = plan.stereo, plan.spec
    steps = [f"{stereo.frame_size} to {spec.frame_size}; each eye {stereo.eye_size}"]
    if any(plan.crop):
        steps.append(f"cropped by {plan.crop} to {plan.input_size}")
    steps.append(f"upscaled to {spec.content_size}")
    if spec.content_size != spec.eye_size:
        steps.append(f"padded to {spec.eye_size}")
    if spec.eye_aspect != 1:
        steps.append(f"pixel aspect {spec.eye_aspect.numerator}:{spec.eye_aspect.denominator}")
    if any(plan.bars):
        steps.append(f"black bars of {plan.bars} bypass the network")
    return ", ".join(steps)


def _describe_frames(plan: JobPlan) -> str:
    stereo = plan.stereo
    parts = [f"{float(stereo.pair_rate):.5g} pairs a second"]
    if stereo.video.is_interlaced and stereo.can_deinterlace:
        parts.append(f"deinterlaced to one pair for each {'field' if stereo.is_field_rate else 'frame'}")
    if plan.options.time_range != TimeRange():
        parts.append(str(plan.options.time_range))
    if plan.spec.layout is UnpackedLayout.FILES and plan.streams:
        parts.append("other streams in the left eye's file")
    return ", ".join(parts)
