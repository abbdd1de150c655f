"""SwiniPASSR (Jin et al., 2022), figure 2: shallow features, RSTBs, biPAM, the conversion layer, RSTBs, upsampling.

docs/papers.md lists the choices that the paper leaves open.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vs_svsr.errors import SvsrError
from vs_svsr.networks.base import AuxiliaryOutputs, FrameFeatures, Network
from vs_svsr.networks.config import MAX_SCALE, NetworkConfig, limit_field
from vs_svsr.networks.layers import ConvAct, make_channels_last, subtract_local_mean
from vs_svsr.networks.lazy_feature_map import LazyFeatureMap, concatenate_rows, iter_strips
from vs_svsr.networks.parallax import (
    compute_match_confidence,
    compute_valid_masks,
    iter_attention_maps,
    warp_by_attention,
)
from vs_svsr.networks.swin import RSTB


@dataclass(frozen=True, kw_only=True)
class SwiniPASSRConfig(NetworkConfig):
    """The hyperparameters of `SwiniPASSR`."""

    width: int = limit_field(180, 1, 512)
    """Feature channels."""
    groups: int = limit_field(6, 0, 16)
    """The number of RSTBs, half of which precede biPAM."""
    layers: int = limit_field(8, 1, 24)
    """The number of STLs per RSTB."""
    heads: int = limit_field(6, 1, 32)
    window: int = limit_field(12, 1, 32)
    """The side of an attention window, in pixels."""
    upsampler_width: int = limit_field(64, 0, 256)
    """Channels of SwinIR's multi-step upsampler. With 0, the upsampler is a single sub-pixel convolution."""
    reach: int = limit_field(0, 0, 8192)
    """biPAM's minimum search radius in pixels. With 0 it searches full rows, at a cost quadratic in the width."""
    wary: bool = False
    """Weight biPAM's output by the match confidence, to suppress false matches that pass its valid masks."""
    stereo: bool = True
    """Include biPAM. Without it the network is SwinIR, which is the first stage of training."""
    scales: tuple[int, ...] = limit_field((4,), 1, MAX_SCALE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise SvsrError(f"width={self.width} is invalid; it must be a multiple of heads={self.heads}.")


PRESETS = {
    "narrow": SwiniPASSRConfig(
        width=32, groups=2, layers=2, heads=2, window=8, upsampler_width=0, reach=48, wary=True, scales=(2, 3, 4, 6)
    ),
    "S": SwiniPASSRConfig(),
    "M": SwiniPASSRConfig(layers=12, heads=10),
}


class BiPAM(nn.Module):
    """The bi-directional parallax attention module. A positive `search_radius` limits it to overlapping blocks."""

    halo = 2

    def __init__(self, channels: int, search_radius: int = 0) -> None:
        super().__init__()
        self.search_radius = search_radius
        self.norm = nn.BatchNorm2d(channels)
        self.first = ConvAct(channels, channels, 1.4)
        self.second = ConvAct(channels, channels, 0.1)
        self.query = ConvAct(channels, channels, 0.5, kernel_size=1)
        self.key = ConvAct(channels, channels, 0.5, kernel_size=1)

    def forward(self, x: Tensor, aux_outputs: AuxiliaryOutputs | None = None) -> Tensor:
        """Return the other eye's `x`, (n, c, h, w), warped to each eye. Occluded pixels keep the eye's own features."""
        normalized = self.norm(x)
        matching_features = self.second(F.leaky_relu(self.first(normalized), 0.1), normalized)
        query = self.query(matching_features[0::2])
        key = self.key(matching_features[1::2])
        query = query - query.mean(3, keepdim=True)
        key = key - key.mean(3, keepdim=True)

        width, radius = x.shape[3], self.search_radius
        if aux_outputs is not None or radius == 0 or width <= 4 * radius:
            return self._warp_and_fill_occlusions(x, query, key, aux_outputs)
        blocks = []
        for left, right in iter_strips(width, 2 * radius):
            start = max(left - radius, 0)
            columns = slice(start, right + radius)
            block = self._warp_and_fill_occlusions(x[..., columns], query[..., columns], key[..., columns], None)
            blocks.append(block[..., left - start : right - start])
        return torch.cat(blocks, 3)

    @staticmethod
    def _warp_and_fill_occlusions(
        x: Tensor, query: Tensor, key: Tensor, aux_outputs: AuxiliaryOutputs | None
    ) -> Tensor:
        strips = []
        for rows, maps in iter_attention_maps(query, key, aux_outputs):
            features = x[:, :, rows]
            warped = warp_by_attention(maps, features).to(x.dtype)
            strips.append(torch.lerp(features, warped, compute_valid_masks(maps).to(x.dtype)))
        return concatenate_rows(strips)


class ConversionLayer(nn.Module):
    """Section 3.2: fuses the two eyes' features, and layer-normalizes them for the RSTBs that follow."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fuse = ConvAct(2 * channels, channels)
        self.norm = nn.LayerNorm(channels)

    def forward(self, features: Tensor, warped: Tensor) -> Tensor:
        """Fuse an eye's `features` with the other eye's `warped` ones. All three tensors are (n, c, h, w)."""
        fused = self.fuse(make_channels_last(torch.cat([features, warped], 1)))
        normalized: Tensor = self.norm(fused.permute(0, 2, 3, 1))
        return normalized.to(fused.dtype).permute(0, 3, 1, 2)


def _build_upsampler(in_channels: int, mid_channels: int, scale: int) -> nn.Sequential:
    """Return layers that output the residual before pixel shuffle, (n, 3 × scale², h, w)."""
    if mid_channels == 0:
        return nn.Sequential(ConvAct(in_channels, 3 * scale**2, 0.01))
    upsampling: list[nn.Module] = []
    for factor in {4: (2, 2), 6: (2, 3)}.get(scale, (scale,)):
        upsampling += [ConvAct(mid_channels, mid_channels * factor**2), nn.PixelShuffle(factor)]
    return nn.Sequential(
        ConvAct(in_channels, in_channels, kernel_size=1),
        ConvAct(in_channels, mid_channels),
        nn.LeakyReLU(),
        *upsampling,
        ConvAct(mid_channels, 3, 0.01),
        nn.PixelUnshuffle(scale),
    )


def _build_rstbs(config: SwiniPASSRConfig, count: int) -> nn.ModuleList:
    return nn.ModuleList(RSTB(config.width, config.layers, config.heads, config.window) for _ in range(count))


class SwiniPASSR(Network):
    """A stereo image super-resolution network, which reads no temporal neighbors."""

    filter_name = "SwiniPASSR"
    radius = 0
    encoder_halo = 3
    config: SwiniPASSRConfig

    def __init__(self, config: SwiniPASSRConfig) -> None:
        super().__init__(config)
        channels = config.width
        self.feature_channels = channels
        self.peak_strip_channels = 12 * channels + 4 * config.heads * config.window**2 + 48 * config.upsampler_width

        # Checkpoints depend on the modules' names, and saved optimizer states on their order.
        self.shallow = ConvAct(3, channels)
        self.extraction = _build_rstbs(config, config.groups // 2)
        if config.stereo:
            self.bipam = BiPAM(channels, config.reach)
            self.conversion = ConversionLayer(channels)
        self.reconstruction = _build_rstbs(config, config.groups - config.groups // 2)
        self.after = ConvAct(channels, channels, 0.1)
        self.heads = nn.ModuleDict(
            {str(scale): _build_upsampler(channels, config.upsampler_width, scale) for scale in config.scales}
        )

    def encode_frame(self, rgb: Tensor) -> Tensor:
        """Return the shallow features, (n, width, h, w), of `rgb`, (n, 3, h, w)."""
        return make_channels_last(self.shallow(subtract_local_mean(rgb)))

    def predict_residual(
        self,
        window: Sequence[FrameFeatures],
        scale: int,
        tile: int | None = None,
        aux_outputs: AuxiliaryOutputs | None = None,
    ) -> LazyFeatureMap:
        """Return the residual, (n, 3 × scale², h, w), of the only frame in `window`."""
        [frame] = window
        shallow = LazyFeatureMap(frame.height, frame.get_rows)

        # Deep feature extraction.
        x = self._apply_rstbs(self.extraction, shallow)

        # biPAM and the conversion layer.
        if self.config.stereo:
            x = x.apply_layer(partial(self._fuse_eyes, aux_outputs=aux_outputs), BiPAM.halo + 1)

        # Reconstruction, with a long skip connection.
        deep = self._apply_rstbs(self.reconstruction, x).apply_layer(self.after, halo=1)
        x = LazyFeatureMap(
            frame.height, lambda top, bottom: deep.compute_rows(top, bottom) + shallow.compute_rows(top, bottom)
        )

        # Upsampling.
        return x.apply_layer(self.heads[str(scale)], halo=4 if self.config.upsampler_width else 1)

    def _apply_rstbs(self, blocks: nn.ModuleList, x: LazyFeatureMap) -> LazyFeatureMap:
        for block in blocks:
            assert isinstance(block, RSTB)
            x = x.apply_layer(block, block.halo, alignment=self.config.window)
        return x

    def _fuse_eyes(self, features: Tensor, aux_outputs: AuxiliaryOutputs | None) -> Tensor:
        warped = self.bipam(features, aux_outputs)
        if self.config.wary:
            warped = features.lerp(warped, compute_match_confidence(features, warped))
        y: Tensor = self.conversion(features, warped)
        return y
