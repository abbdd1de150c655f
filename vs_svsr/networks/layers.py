"""Layers and tensor utilities that the networks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ConvAct(nn.Conv2d):
    """A padded convolution, an optional skip connection and an optional ReLU, which backends fuse into one call.

    The weights are initialized with a standard deviation of `init_gain / sqrt(fan_in)`, and the bias with zeros.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        init_gain: float = 1.0,
        *,
        kernel_size: int = 3,
        stride: int = 1,
        relu: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding=(kernel_size - 1) // 2)
        assert self.bias is not None
        self.relu = relu
        fan_in = in_channels * kernel_size**2
        nn.init.normal_(self.weight, std=init_gain / fan_in**0.5)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        """Convolve `x`, (n, in_channels, h, w), add `skip`, which has the output's shape, and then apply the ReLU."""
        if not torch.is_autocast_enabled(x.device.type):
            x = x.to(self.weight.dtype)
        y = super().forward(x)
        if skip is not None:
            y += skip
        return y.relu_() if self.relu else y


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions with a skip connection."""

    halo = 2

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = ConvAct(channels, channels, 1.4, relu=True)
        self.second = ConvAct(channels, channels, 0.1, relu=True)

    def forward(self, x: Tensor) -> Tensor:
        """Return relu(x + conv(relu(conv(x)))), of the same shape as `x`, (n, c, h, w)."""
        y: Tensor = self.second(self.first(x), x)
        return y


def make_channels_last(x: Tensor) -> Tensor:
    """Return `x`, (n, c, h, w), in channels-last memory format. It is copied only if necessary."""
    return x.contiguous(memory_format=torch.channels_last)


def to_channels_last[M: nn.Module](module: M) -> M:
    """Convert the 2-D and 3-D convolution weights of `module` to channels-last in place, and return `module`."""
    for weight in module.parameters():
        if weight.ndim >= 4:
            weight.data = weight.data.movedim(1, -1).contiguous().movedim(-1, 1)
    return module


def flatten_spatial(x: Tensor) -> Tensor:
    """Reshape (n, c, h, w) to a matrix with one row per pixel, (n × h × w, c). A channels-last `x` is not copied."""
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])


def unflatten_spatial(x: Tensor, like: Tensor) -> Tensor:
    """View `x`, (n × h × w, c), as a channels-last (n, c, h, w), with n, h and w taken from `like`."""
    return x.view(len(like), *like.shape[2:], -1).permute(0, 3, 1, 2)


def swap_eyes(x: Tensor, dim: int = 0) -> Tensor:
    """Return a copy of `x` with the left and right eyes, which alternate along `dim`, exchanged."""
    return torch.unflatten(x, dim, (-1, 2)).flip(dim + 1).flatten(dim, dim + 1)


def box_blur(x: Tensor, size: int = 5) -> Tensor:
    """Return the mean of each `size` × `size` neighborhood of `x`, (n, c, h, w), with replicated edges."""
    padded = F.pad(x, [size // 2] * 4, mode="replicate")
    # On a CPU, two sums over unfolded views are ten times as fast as `avg_pool2d`.
    return padded.unfold(2, size, 1).sum(-1).unfold(3, size, 1).sum(-1).div_(size * size)


def clamp_input(x: Tensor) -> Tensor:
    """Clamp RGB or luma to -0.25..1.25, which keeps super-whites and prevents overflow in fp16."""
    return x.clamp(-0.25, 1.25)


def subtract_local_mean(rgb: Tensor) -> Tensor:
    """Return 8 times the difference of `rgb`, (n, 3, h, w), from its 5×5 mean, so that any flat color maps to zero."""
    rgb = clamp_input(rgb)
    return make_channels_last(8 * (rgb - box_blur(rgb)))


def compute_contrast_mask(rgb: Tensor) -> Tensor:
    """Return a mask in 0..1, (n, 1, h, w), for `rgb`, (n, 3, h, w).

    It is 0 where the 5×5 neighborhood has one color, and reaches 1 at a fraction of an 8-bit step of contrast.
    """
    contrast = (rgb - box_blur(rgb, 3)).abs().sum(1, keepdim=True)
    return (2048 * box_blur(contrast, 3) - 0.01).clamp(0, 1)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` computes bf16 in hardware. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def enable_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a bf16 autocast context, which has no effect if `device` lacks bf16 hardware."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
