"""Evaluate models against bicubic upscaling: PSNR, SSIM, flicker and disparity error."""

import json
import tempfile
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vs_svsr.cli import arguments as shared
from vs_svsr.errors import SvsrError
from vs_svsr.plugin.validation import SCALES

# Modules that import torch are imported inside functions, so that `svsr --help` starts quickly.
if TYPE_CHECKING:
    from vs_svsr.evaluation.protocol import EvaluationProtocol, Frames, MetricValues, Upscaler
    from vs_svsr.training.data.video_clips import VideoClip

METRIC_COLUMNS = {
    "psnr_rgb_both": ("PSNR RGB", ".2f"),
    "ssim_rgb_both": ("SSIM RGB", ".4f"),
    "psnr_y_both": ("PSNR Y", ".2f"),
    "ssim_y_both": ("SSIM Y", ".4f"),
    "psnr_rgb_left": ("PSNR RGB L", ".2f"),
    "ssim_rgb_left": ("SSIM RGB L", ".4f"),
    "psnr_y_left": ("PSNR Y L", ".2f"),
    "ssim_y_left": ("SSIM Y L", ".4f"),
    "flicker": ("Flicker", ".2f"),
    "epe": ("EPE", ".3f"),
}
"""The table's heading and format specification for each metric."""


@dataclass(frozen=True)
class DatasetResult:
    """The metrics of one model on one dataset, with one degradation."""

    dataset_path: Path
    degradation: str
    model: str
    scale: int
    mean_metrics: MetricValues
    metrics_by_clip: dict[str, MetricValues]

    def to_json(self) -> dict[str, Any]:
        """Return this result as a row of `--json`, whose keys are public."""
        return {
            "set": str(self.dataset_path),
            "shrink": self.degradation,
            "model": self.model,
            "scale": self.scale,
            **self.mean_metrics,
            "clips": self.metrics_by_clip,
        }


def parse_withheld_views(text: str) -> str:
    """Return the value of `--withhold`, accepting the British spelling of `neighbors` too."""
    return "neighbors" if text == "neighbours" else text


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `svsr eval` to `parser`."""
    parser.add_argument(
        "data", type=Path, nargs="+", metavar="DATA", help="ground-truth stereo stills or clips; each path is a dataset"
    )
    parser.add_argument("--scale", type=int, choices=SCALES, default=4, help="the upscaling factor (default: 4)")
    parser.add_argument(
        "--shrink",
        nargs="+",
        choices=["bicubic", "x264", "aliased", "crf30", "soft"],
        default=["bicubic"],
        help="the degradations that produce the low-resolution inputs (default: bicubic)",
    )
    parser.add_argument(
        "--frames",
        type=shared.make_positive_parser(int),
        default=11,
        help="the number of frames to read from the middle of each clip (default: 11)",
    )
    parser.add_argument(
        "--withhold",
        type=parse_withheld_views,
        choices=["neighbors", "eye"],
        help="upscale without the neighboring frames or without the other eye, to measure their contribution",
    )
    parser.add_argument("--average", action="store_true", help="evaluate the models as one ensemble, not separately")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the metrics of each clip to this file")
    parser.add_argument("--device", help="cpu, cuda, cuda:1 or mps")
    shared.add_network_arguments(parser)
    shared.add_input_arguments(parser)


def build_upscaler(arguments: Namespace, models: list[str]) -> Upscaler:
    """Return an upscaler that averages `models`. It runs the VapourSynth filter, so it measures what users get."""
    from vs_svsr.evaluation.protocol import withhold_other_eye
    from vs_svsr.media.arrays import array_to_clip, clips_to_array
    from vs_svsr.plugin.dispatch import FILTERS

    filter_arguments = {
        "scale": arguments.scale,
        "model": models,
        "device": arguments.device,
        "precision": arguments.precision,
        "tile": arguments.tile,
        "ensemble": arguments.ensemble,
        "restore": arguments.restore,
        "sc_threshold": 0 if arguments.withhold == "neighbors" else None,  # 0 makes every frame a separate shot
    }

    def upscale_frames(lr_frames: Frames, frame_range: slice) -> Frames:
        lr_clips = [array_to_clip(lr_frames[:, eye].__getitem__, len(lr_frames)) for eye in (0, 1)]
        left, right = FILTERS[arguments.filter](*lr_clips, **filter_arguments)
        return clips_to_array(left[frame_range], right[frame_range])

    return withhold_other_eye(upscale_frames) if arguments.withhold == "eye" else upscale_frames


def evaluate_dataset(
    path: Path, clips: Sequence[VideoClip], protocol: EvaluationProtocol, upscalers: dict[str, Upscaler]
) -> list[DatasetResult]:
    """Return a result for each degradation and upscaler on `clips`, the dataset at `path`."""
    from tqdm import tqdm

    from vs_svsr.evaluation.protocol import average_metrics

    clip_metrics: dict[tuple[str, str], dict[str, MetricValues]] = defaultdict(dict)
    for clip in tqdm(clips, path.name, unit="clip", leave=False, disable=None):
        for (degradation, model), values in protocol.evaluate_clip(clip, upscalers).items():
            clip_metrics[degradation, model][clip.name] = values
    return [
        DatasetResult(path, degradation, model, protocol.scale, average_metrics(by_clip.values()), by_clip)
        for (degradation, model), by_clip in clip_metrics.items()
    ]


def format_table(results: list[DatasetResult]) -> str:
    """Return the mean metrics of `results` as an aligned text table, with `-` for a metric that does not apply."""
    rows = [["Dataset", "Degradation", "Model", *(heading for heading, _ in METRIC_COLUMNS.values())]]
    for result in results:
        row = [result.dataset_path.name, result.degradation, result.model]
        for name, (_, format_spec) in METRIC_COLUMNS.items():
            row.append(format(result.mean_metrics[name], format_spec) if name in result.mean_metrics else "-")
        rows.append(row)
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, column_widths, strict=True)).rstrip() for row in rows]
    lines.append("L: the left eye without its first 64 columns. Other columns use both eyes, uncropped.")
    return "\n".join(lines)


def run(arguments: Namespace) -> int:
    """Check every dataset, evaluate them, print the table, and return the exit status."""
    from vs_svsr.cli.datasets import load_dataset
    from vs_svsr.evaluation.protocol import EvaluationProtocol
    from vs_svsr.files import write_atomically

    models = arguments.model or ["default"]
    ensembles = [models] if arguments.average else [[model] for model in models]
    upscalers = {"+".join(ensemble): build_upscaler(arguments, ensemble) for ensemble in ensembles}
    protocol = EvaluationProtocol(arguments.scale, tuple(arguments.shrink), arguments.frames)
    input_overrides = shared.parse_input_overrides(arguments)
    results = []
    with tempfile.TemporaryDirectory() as temp_directory:
        datasets = {path: load_dataset([path], input_overrides, Path(temp_directory)).clips for path in arguments.data}
        for path, clips in datasets.items():
            if not clips:
                raise SvsrError(
                    f"{path} contains no stereo pairs; end the file names with _L and _R, "
                    "or use left/ and right/ directories."
                )
            for clip in clips:
                protocol.check_clip_size(clip)
        for path, clips in datasets.items():
            results += evaluate_dataset(path, clips, protocol, upscalers)
    print(format_table(results))
    if arguments.json:
        with write_atomically(arguments.json) as temp_path:
            temp_path.write_text(json.dumps([result.to_json() for result in results], indent=1))
    return 0
