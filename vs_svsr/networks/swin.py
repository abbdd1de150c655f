"""The Swin Transformer blocks of SwinIR (Liang et al., 2021), which SwiniPASSR is built from."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vs_svsr.geometry import round_up
from vs_svsr.networks.layers import ConvAct


@cache
def _get_relative_position_index(window_size: int) -> Tensor:
    """Return the index into the bias table for each pair of a window's pixels, (pixels, pixels). Layers share it."""
    with torch.inference_mode(False):
        coordinates = torch.arange(window_size, device="cpu")
        y, x = torch.cartesian_prod(coordinates, coordinates).T
        index: Tensor = (y[:, None] - y + window_size - 1) * (2 * window_size - 1) + x[:, None] - x + window_size - 1
    return index


class WindowAttention(nn.Module):
    """Multi-head self-attention within square windows, with a learned bias for each relative position."""

    relative_position_index: Tensor

    def __init__(self, channels: int, head_count: int, window_size: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.qkv = nn.Linear(channels, 3 * channels)
        self.project = nn.Linear(channels, channels)
        self.bias = nn.Parameter(torch.empty(head_count, (2 * window_size - 1) ** 2).normal_())
        self.bias.data.mul_(0.02)
        index = _get_relative_position_index(window_size)
        self.register_buffer("relative_position_index", index, persistent=False)

    def forward(self, windows: Tensor, valid_mask: Tensor | None = None) -> Tensor:
        """Attend within `windows`, (windows, pixels, c). `valid_mask`, (windows, pixels), is False for padding."""
        qkv = self.qkv(windows).unflatten(2, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        head_dim = qkv.shape[-1]
        if head_dim % 8:
            qkv = F.pad(qkv, (0, round_up(head_dim, 8) - head_dim))  # required by torch's fused kernel
        bias = self.bias[None, :, self.relative_position_index].to(qkv.dtype)
        if valid_mask is not None:
            bias = bias.masked_fill(~valid_mask[:, None, None], -1e4)
        attended = F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], bias, scale=head_dim**-0.5)
        projected: Tensor = self.project(attended[..., :head_dim].transpose(1, 2).flatten(2))
        return projected


class STL(nn.Module):
    """A Swin Transformer layer. If `shifted`, its windows are offset by half their size."""

    def __init__(self, channels: int, head_count: int, window_size: int, *, shifted: bool) -> None:
        super().__init__()
        self.window_size = window_size
        self.shift = window_size // 2 if shifted else 0
        self.first_norm = nn.LayerNorm(channels)
        self.second_norm = nn.LayerNorm(channels)
        self.attention = WindowAttention(channels, head_count, window_size)
        self.mlp = nn.Sequential(nn.Linear(channels, 2 * channels), nn.GELU(), nn.Linear(2 * channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        """Apply window attention and then the MLP to `x`, (n, h, w, c), each with a pre-norm and a skip connection."""
        x = x + self.attend_in_windows(self.first_norm(x))
        return x.add(self.mlp(self.second_norm(x)))

    def attend_in_windows(self, x: Tensor) -> Tensor:
        """Partition `x`, (n, h, w, c), into windows, apply self-attention within each, and merge them again."""
        _, height, width, _ = x.shape
        windows = self._partition_windows(x)
        valid_mask = None
        if windows.numel() > x.numel():
            valid_mask = self._partition_windows(torch.ones_like(x[..., :1], dtype=torch.bool)).flatten(0, 2)[..., 0]
        attended: Tensor = self.attention(windows.flatten(0, 2), valid_mask).view(windows.shape)
        merged = torch.unflatten(attended, 3, (self.window_size, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return merged[:, self.shift : self.shift + height, self.shift : self.shift + width]

    def _partition_windows(self, x: Tensor) -> Tensor:
        """Reshape (n, h, w, c) to (n, window rows, window columns, pixels, c).

        The shift is implemented by padding. Swin's cyclic shift gives the same windows, but cannot run in strips.
        """
        batch_size, height, width, channels = x.shape
        size, shift = self.window_size, self.shift
        padded_height = round_up(height + shift, size)
        padded_width = round_up(width + shift, size)
        x = F.pad(x, (0, 0, shift, padded_width - width - shift, shift, padded_height - height - shift))
        return x.view(batch_size, padded_height // size, size, -1, size, channels).transpose(2, 3).flatten(3, 4)


class RSTB(nn.Module):
    """A residual Swin Transformer block: `layer_count` STLs, every second one shifted, and a convolution."""

    def __init__(self, channels: int, layer_count: int, head_count: int, window_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(STL(channels, head_count, window_size, shifted=index % 2 == 1) for index in range(layer_count))
        )
        self.conv = ConvAct(channels, channels, 0.5)
        # In a strip that is aligned to the windows, each layer after the first reads half a window further.
        self.halo = (layer_count - 1) * (window_size // 2) + 1

    def forward(self, x: Tensor) -> Tensor:
        """Return x + conv(layers(x)), of the same shape as `x`, (n, c, h, w)."""
        y: Tensor = self.conv(self.layers(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), x)
        return y
