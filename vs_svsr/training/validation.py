"""Validation during training: a fixed set of batches, and the PSNR on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from vs_svsr.networks.base import Network
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.data.degradation_dataset import DegradationDataset

VALIDATION_BATCH_COUNT = 8
MAX_PSNR = 50  # in dB, so that one flat patch cannot dominate the mean
MAX_SAMPLE_COLUMNS = 6


@dataclass(frozen=True)
class ValidationResult:
    """The mean PSNR in dB of a network and of bicubic upscaling, and examples of both."""

    psnr: float
    bicubic_psnr: float
    sample_grid: Tensor
    """An RGB image, (3, h, w) in 0..1. Its rows of patches are bicubic, the network's output and the ground truth."""


def build_validation_batches(datasets: Sequence[DegradationDataset]) -> list[Batch]:
    """Return batches of one stereo pair each, from randomly chosen `datasets`, cycling through their scales."""
    rng = np.random.default_rng(0)
    batches = []
    for index in range(VALIDATION_BATCH_COUNT):
        dataset = datasets[int(rng.integers(len(datasets)))]
        scale = dataset.scales[index % len(dataset.scales)]
        batches.append(Batch.concatenate([dataset.generate_sample(rng, scale)]))
    return batches


@torch.no_grad()
def validate_network(network: Network, batches: Sequence[Batch]) -> ValidationResult:
    """Evaluate `network` and bicubic upscaling on `batches`. The sample grid shows the first batch's scale."""
    network_psnrs, bicubic_psnrs, columns = [], [], []
    for batch in batches:
        output = network(batch.lr_frames.unbind(), batch.scale).clamp(0, 1)
        bicubic = batch.upscale_bicubic().clamp(0, 1)
        network_psnrs += _compute_capped_psnrs(output, batch.target)
        bicubic_psnrs += _compute_capped_psnrs(bicubic, batch.target)
        if batch.scale == batches[0].scale:
            columns.append(torch.cat([bicubic[0], output[0], batch.target[0]], 1))
    return ValidationResult(fmean(network_psnrs), fmean(bicubic_psnrs), torch.cat(columns[:MAX_SAMPLE_COLUMNS], 2))


def _compute_capped_psnrs(output: Tensor, target: Tensor) -> list[float]:
    mse = (output - target).square().mean((1, 2, 3))
    return (-10 * mse.log10()).clamp_max(MAX_PSNR).tolist()
