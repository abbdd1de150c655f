"""The pixel loss, direct supervision of flow and parallax, and the papers' parallax attention losses.

Images are (n, 3, h, w) with the eyes interleaved along n. `attention` is (n, h, w, w): for each pixel, its weights
along the other eye's row. `valid_masks` is (n, 1, h, w). Every loss is a scalar.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vs_svsr.networks.base import AuxiliaryOutputs, Network
from vs_svsr.networks.flow import resize_flow
from vs_svsr.networks.layers import enable_mixed_precision
from vs_svsr.networks.parallax import compute_valid_masks, warp_by_attention
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.recipes import Stage

HALO_WEIGHT = 4
COLOR_SHIFT_WEIGHT = 10


def compute_psnr_loss(output: Tensor, target: Tensor) -> Tensor:
    """Return the mean logarithm of each image's MSE. It levels off below an RMS error of 1.5 8-bit steps."""
    mse = (output - target).square().mean((1, 2, 3))
    return _compute_mean_log_error(mse, floor_steps=1.5)


def compute_restoration_loss(output: Tensor, target: Tensor, scale: int) -> Tensor:
    """Return a PSNR loss with extra weight on halos and on each image's mean color.

    It levels off below an RMS error of 5 8-bit steps, so that clean and defocused images do not dominate the gradient.
    """
    error = output - target
    overshoot = output - output.clamp(-_compute_local_max(-target, scale), _compute_local_max(target, scale))
    squared_error = error.square() + HALO_WEIGHT * overshoot.square()
    mse = squared_error.mean((1, 2, 3)) + COLOR_SHIFT_WEIGHT * error.mean((2, 3)).square().mean(1)
    return _compute_mean_log_error(mse, floor_steps=5)


def _compute_mean_log_error(mse: Tensor, floor_steps: float) -> Tensor:
    """Return the scaled mean logarithm of `mse`, which levels off below an RMS error of `floor_steps` 8-bit steps."""
    return 0.02 * torch.log(mse + (floor_steps / 255) ** 2).mean()


def _compute_local_max(images: Tensor, scale: int) -> Tensor:
    """Return the maximum of `images` over the 3×3 low-resolution pixels around each pixel, in the same shape."""
    maxima = F.max_pool2d(F.max_pool2d(images, scale), 3, stride=1, padding=1)
    upscaled_maxima: Tensor = F.interpolate(maxima, scale_factor=scale)
    return upscaled_maxima


def compute_flow_loss(flow_pyramid: list[Tensor], target_flow: Tensor) -> Tensor:
    """Return a robust end-point error, summed over the levels of `flow_pyramid`.

    Flows are (view, n, 2, h, w). Views whose `target_flow` is NaN are ignored. The exponent below 0.5 favors
    refining near matches over reducing large errors.
    """
    view_count = len(flow_pyramid[0])
    target_flow = target_flow[:view_count].flatten(0, 1)
    is_known = target_flow[:, :1, :1, 0].isfinite()
    target_flow = target_flow.nan_to_num()
    level_losses = []
    for flow in flow_pyramid:
        error = flow.flatten(0, 1) - resize_flow(target_flow, *flow.shape[-2:])
        level_losses.append(((error.square().sum(1) + 1e-4).pow(0.35) * is_known).mean())
    return torch.stack(level_losses).sum()


def compute_parallax_loss(attention: Tensor, target_parallax: Tensor) -> Tensor:
    """Return the cross-entropy between `attention` and `target_parallax`, (n, h, w) in pixels and NaN if unknown."""
    columns = torch.arange(attention.shape[-1], device=attention.device)
    distances = ((columns + target_parallax)[..., None] - columns).abs()
    target_attention = (1 - distances).relu().nan_to_num()
    return -(target_attention * (attention + 1e-6).log()).sum(-1).mean()


def compute_photometric_loss(images: Tensor, attention: Tensor, valid_masks: Tensor) -> Tensor:
    """Return the L1 distance from each eye to the other eye warped by `attention`, summed over the eyes."""
    return 2 * (valid_masks * (images - warp_by_attention(attention, images))).abs().mean()


def compute_cycle_loss(images: Tensor, attention: Tensor, valid_masks: Tensor) -> Tensor:
    """Return the L1 distance from each eye to itself warped to the other eye and back, summed over the eyes."""
    round_trip = warp_by_attention(attention, warp_by_attention(attention, images))
    return 2 * (valid_masks * (images - round_trip)).abs().mean()


def compute_smoothness_loss(attention: Tensor) -> Tensor:
    """Return the L1 change in `attention` between adjacent rows and between adjacent columns, summed over the eyes."""
    vertical = F.l1_loss(attention[:, 1:], attention[:, :-1])
    horizontal = F.l1_loss(attention[..., 1:, 1:], attention[..., :-1, :-1])
    return 2 * (vertical + horizontal)


class Objective(nn.Module):
    """A network and its losses as one module, so that DistributedDataParallel sees every path to a parameter."""

    def __init__(self, network: Network, stage: Stage) -> None:
        super().__init__()
        self.network = network
        self.stage = stage

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the total loss on `batch`, and the output's detached mean squared error."""
        stage = self.stage
        aux_outputs = AuxiliaryOutputs()
        with enable_mixed_precision(batch.target.device):
            output = self.network(batch.lr_frames.unbind(), batch.scale, aux_outputs)
        loss = self._compute_pixel_loss(batch, output)
        if aux_outputs.flows and stage.flow_loss_weight:
            loss = loss + 0.01 * stage.flow_loss_weight * compute_flow_loss(aux_outputs.flows, batch.flow)
        if aux_outputs.attention is not None:
            loss = loss + self._compute_attention_losses(batch, output, aux_outputs.attention.float())
        return loss, F.mse_loss(output.detach(), batch.target)

    def _compute_pixel_loss(self, batch: Batch, output: Tensor) -> Tensor:
        match self.stage.pixel_loss:
            case "psnr":
                return compute_psnr_loss(output, batch.target)
            case "restoration":
                return compute_restoration_loss(output, batch.target, batch.scale)
            case "l1":
                return F.l1_loss(output, batch.target)

    def _compute_attention_losses(self, batch: Batch, output: Tensor, attention: Tensor) -> Tensor:
        """Return the weighted sum of the stage's losses on parallax attention."""
        stage = self.stage
        loss = 0.0005 * stage.flow_loss_weight * compute_parallax_loss(attention, batch.flow[-1, :, 0])
        if not stage.photometric_loss_weight:
            return loss

        def compute_lr_residual(estimate: Tensor) -> Tensor:
            return F.interpolate((batch.target - estimate).abs(), batch.center_frame.shape[2:], mode="bicubic")

        # SwiniPASSR compares residuals, which are invariant to illumination. Trans-SVSR compares the frames.
        images = compute_lr_residual(batch.upscale_bicubic()) if stage.consistency_loss_weight else batch.center_frame
        valid_masks = compute_valid_masks(attention)
        loss = loss + stage.photometric_loss_weight * compute_photometric_loss(images, attention, valid_masks)
        loss = loss + stage.cycle_loss_weight * compute_cycle_loss(images, attention, valid_masks)
        loss = loss + stage.smoothness_loss_weight * compute_smoothness_loss(attention)
        consistency_loss = compute_photometric_loss(compute_lr_residual(output), attention.detach(), valid_masks)
        return loss + stage.consistency_loss_weight * consistency_loss
