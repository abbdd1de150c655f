"""The reports in a run's output directory: `history.json`, `loss.png` and `samples.png`."""

import json
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from vs_svsr.files import write_atomically
from vs_svsr.training.state import HistoryRow


def write_sample_grid(sample_grid: Tensor, output_directory: Path) -> None:
    """Write `sample_grid`, RGB with shape (3, h, w) in 0..1, to `samples.png`."""
    pixels = (sample_grid * 255).round().byte().permute(1, 2, 0).cpu().numpy()
    with write_atomically(output_directory / "samples.png") as temp_path:
        Image.fromarray(pixels).save(temp_path)


def write_history(history: list[HistoryRow], output_directory: Path) -> None:
    """Write `history` to `history.json`, and plot it in `loss.png`."""
    with write_atomically(output_directory / "history.json") as temp_path:
        temp_path.write_text(json.dumps(history, indent=1))

    figure = Figure((9, 3.5), layout="constrained")
    error_axes, psnr_axes = figure.subplots(1, 2)
    steps = [row["step"] for row in history]
    error_axes.plot(steps, [row["error"] for row in history], ".-")
    error_axes.set(xlabel="step", ylabel="training error (RMS, 8-bit steps)")
    psnr_axes.plot(steps, [row["validation"] for row in history], ".-", label="validation")
    psnr_axes.plot(steps, [row["bicubic"] for row in history], ".-", label="bicubic")
    psnr_axes.set(xlabel="step", ylabel="PSNR (dB)")
    psnr_axes.legend()
    with write_atomically(output_directory / "loss.png") as temp_path:
        figure.savefig(temp_path)
