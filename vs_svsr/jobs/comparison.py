"""The comparison page: a few frames from bicubic and from each model, with the job's plan and estimates."""

import base64
import io
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import jinja2
from PIL import Image

from vs_svsr.geometry import Size
from vs_svsr.jobs.estimate import describe_estimate, measure_run, restrict_to_region
from vs_svsr.jobs.graph import build_output_eyes
from vs_svsr.jobs.plan import JobPlan, describe_plan
from vs_svsr.jobs.sampling import sample_input
from vs_svsr.media.arrays import clips_to_array, convert_to_rgb
from vs_svsr.media.input.decoding import Eyes, crop_clip
from vs_svsr.media.input.time_range import format_time
from vs_svsr.plugin.packing import Join

BASELINE = "Bicubic"
PREVIEW_STRENGTHS = 0, 0.5, 1

type Views = dict[str, str]
"""A PNG data URL for each of Left, Right and Anaglyph."""


@dataclass(frozen=True)
class Comparison:
    """A finished page, and each model's estimate as a sentence."""

    html: str
    estimates: dict[str, str]


def build_comparison(plan: JobPlan, device: str, sample_count: int) -> Comparison:
    """Upscale the middle of `sample_count` frames with each of the plan's models and restoration strengths."""
    region = restrict_to_region(plan, device)
    display_size = _get_display_size(region)
    variants, estimates = _list_variants(plan), {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
        sampling = sample_input(plan, sample_count, Path(temp_directory))
        samples: dict[float, dict[str, Views]] = {}
        for time, (left, right) in sampling.runs.items():
            cropped = crop_clip(left, region.crop), crop_clip(right, region.crop)
            samples[time] = {BASELINE: _render_views(cropped, display_size)}
        for name, variant in variants.items():
            if variant.options.network.restore == plan.options.network.restore:
                measurements = [measure_run(variant, eyes, device) for eyes in sampling.runs.values()]
                estimates[name] = describe_estimate(variant, measurements, sampling.pair_count, device)
                results = [measurement.eyes for measurement in measurements]
            else:  # `restore` does not affect the time, so only the frame that is shown is upscaled
                variant_region = restrict_to_region(variant, device)
                results = [build_output_eyes(variant_region, eyes, device) for eyes in sampling.runs.values()]
            for images, eyes in zip(samples.values(), results, strict=True):
                images[name] = _render_views(eyes, display_size)

    environment = jinja2.Environment(autoescape=True, loader=jinja2.PackageLoader(__package__ or "", "."))
    html = environment.get_template("comparison.html").render(
        name=plan.stereo.files.path.name,
        plan=describe_plan(plan, device, model_separator=" or "),
        estimates=estimates,
        labels=[format_time(time) for time in samples],
        samples=list(samples.values()),
        variants=[BASELINE, *variants],
    )
    return Comparison(html.encode(errors="replace").decode(), estimates)  # a file name may not be Unicode


def _list_variants(plan: JobPlan) -> dict[str, JobPlan]:
    """Return a labeled plan for each model, at the requested `restore` and then at the other preview strengths."""
    from vs_svsr.engine.models import get_restoration_path, resolve_model_path

    network, variants = plan.options.network, {}
    for model in network.model:
        can_restore = get_restoration_path(resolve_model_path(model, network.filter)).is_file()
        for strength in network.restore, *(PREVIEW_STRENGTHS if can_restore else ()):
            options = replace(plan.options, network=replace(network, model=(model,), restore=strength))
            variants[f"{model}, restore {strength:g}" if strength else model] = replace(plan, options=options)
    return variants


def _get_display_size(plan: JobPlan) -> Size:
    """The size of an output eye in square pixels, with its squeezed side stretched."""
    (width, height), aspect = plan.spec.content_size, float(plan.spec.eye_aspect)
    return Size(round(width * max(aspect, 1)), round(height / min(aspect, 1)))


def _render_views(eyes: Eyes, size: Size) -> Views:
    left, right = (convert_to_rgb(eye[len(eye) // 2]).resize.Bicubic(*size) for eye in eyes)
    views = {}
    for name, clip in {"Left": left, "Right": right, "Anaglyph": Join(left, right, "anaglyph")}.items():
        file = io.BytesIO()
        Image.fromarray(clips_to_array(clip)[0, 0].transpose(1, 2, 0)).save(file, "PNG", compress_level=3)
        views[name] = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return views
