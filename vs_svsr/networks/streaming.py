"""Streaming Trans-SVSR: feature extraction, motion estimation, attention, reconstruction and sub-pixel convolution.

Each frame is encoded once. The center frame attends to five views: its four temporal neighbors and the other eye.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import torch
from torch import Tensor, nn

from vs_svsr.errors import SvsrError
from vs_svsr.networks.attention import CELL_COUNT, HEAD_COUNT, VIEW_COUNT, Attention, View
from vs_svsr.networks.base import AdjacentFlows, AuxiliaryOutputs, FrameFeatures, Network, build_heads
from vs_svsr.networks.config import MAX_SCALE, NetworkConfig, limit_field
from vs_svsr.networks.flow import FlowEstimator, build_flow_step
from vs_svsr.networks.layers import ConvAct, ResidualBlock, make_channels_last, subtract_local_mean, swap_eyes
from vs_svsr.networks.lazy_feature_map import LazyFeatureMap

CENTER_INDEX = 2
NEIGHBOR_INDICES = 0, 1, 3, 4
MAX_VERTICAL_FLOW = 128  # in rows; it bounds the features that a strip can read
MAX_FLOW_BATCH_PIXELS = 2**20  # per call of the flow estimator, if the frame is processed in strips


@dataclass(frozen=True, kw_only=True)
class StreamingConfig(NetworkConfig):
    """The hyperparameters of `StreamingTransSVSR`."""

    width: int = limit_field(64, 16, 512)
    """Feature channels."""
    flow_width: int = limit_field(64, 1, 512)
    """Channels of the flow estimator."""
    encoder_blocks: int = limit_field(2, 0, 128)
    reconstruction_blocks: int = limit_field(16, 0, 128)
    chained: bool = False
    """Estimate temporal flow only between adjacent frames, and derive the rest by inversion and composition."""
    apart: tuple[int, ...] = limit_field((), 1, MAX_SCALE, allow_empty=True)
    """Scales that have a separate attention module, since aliasing and the best view weights depend on the scale."""
    blocks_apart: bool = False
    """Give those scales separate reconstruction blocks too, which adds parameters but no run time."""
    scales: tuple[int, ...] = limit_field((2, 3, 4, 6), 1, MAX_SCALE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % (CELL_COUNT * HEAD_COUNT):
            raise SvsrError(
                f"width={self.width} is invalid; it must be a multiple of 16 (4 sub-pixel cells × 4 attention heads)."
            )


PRESETS = {
    "default": StreamingConfig(apart=(2,), blocks_apart=True),
    "fast": StreamingConfig(
        width=32, flow_width=32, encoder_blocks=1, reconstruction_blocks=6, chained=True, apart=(2,)
    ),
}


def _clamp_vertical_flow(flow: Tensor) -> Tensor:
    flow[:, 1].clamp_(-MAX_VERTICAL_FLOW, MAX_VERTICAL_FLOW)
    return flow


def _build_blocks(channels: int, block_count: int) -> nn.ModuleList:
    return nn.ModuleList(ResidualBlock(channels) for _ in range(block_count))


class StreamingTransSVSR(Network):
    """Trans-SVSR, rearranged so that consecutive windows share their per-frame work."""

    filter_name = "TransSVSR"
    radius = 2
    config: StreamingConfig

    def __init__(self, config: StreamingConfig) -> None:
        super().__init__(config)
        channels = config.width
        self.feature_channels = channels
        self.peak_strip_channels = 12 * channels
        self.adjacent_flow_channels = 4 if config.chained else 0
        self.encoder_halo = 3 + ResidualBlock.halo * config.encoder_blocks

        # Checkpoints depend on the modules' names, and saved optimizer states on their order.
        self.encoder = nn.Sequential(
            ConvAct(3, channels, 1.4, relu=True), *_build_blocks(channels, config.encoder_blocks)
        )
        self.motion = FlowEstimator(build_flow_step(config.flow_width))
        self.attention = Attention(channels)
        self.reconstruction = _build_blocks(channels, config.reconstruction_blocks)
        self.heads = build_heads(channels, config.scales)

        # Per-scale modules, which replace `attention` and `reconstruction` at their scale.
        keys = [str(scale) for scale in dict.fromkeys(config.scales) if scale in config.apart]
        self.own_attention = nn.ModuleDict({key: Attention(channels) for key in keys})
        self.own_reconstruction = nn.ModuleDict(
            {key: _build_blocks(channels, config.reconstruction_blocks) for key in keys if config.blocks_apart}
        )

    def encode_frame(self, rgb: Tensor) -> Tensor:
        """Return non-negative features, (n, width, h, w), for `rgb`, (n, 3, h, w)."""
        return make_channels_last(self.encoder(subtract_local_mean(rgb)))

    def build_pyramid(self, rgb: Tensor) -> list[Tensor]:
        """Return the contrast-normalized luma pyramid of `rgb`, (n, 3, h, w), coarsest level first."""
        return self.motion.build_pyramid(rgb)

    def predict_residual(
        self,
        window: Sequence[FrameFeatures],
        scale: int,
        tile: int | None = None,
        aux_outputs: AuxiliaryOutputs | None = None,
    ) -> LazyFeatureMap:
        """Return the residual, (n, 3 × scale², h, w). Flow is estimated immediately, and the rest on demand."""
        center = window[CENTER_INDEX]
        attention = getattr(self.own_attention, str(scale), self.attention)
        reconstruction = getattr(self.own_reconstruction, str(scale), self.reconstruction)

        # Motion estimation.
        views = self.estimate_views(window, tile, aux_outputs)

        # Motion compensation and attention.
        def attend_rows(top: int, bottom: int) -> Tensor:
            cropped_views = [None if view is None else view.crop_rows(top, bottom) for view in views]
            y: Tensor = attention(center.get_rows(top, bottom), cropped_views)
            return y

        x = LazyFeatureMap(center.height, attend_rows).add_halo(Attention.halo)

        # Reconstruction and sub-pixel convolution.
        for block in reconstruction:
            x = x.apply_layer(block, ResidualBlock.halo)
        return x.apply_layer(self.heads[str(scale)], halo=1)

    def estimate_views(
        self, window: Sequence[FrameFeatures], tile: int | None = None, aux_outputs: AuxiliaryOutputs | None = None
    ) -> list[View | None]:
        """Return the four temporal neighbors (None if missing) and the other eye, each with the flow to it."""
        center = window[CENTER_INDEX]
        present_indices = [index for index in NEIGHBOR_INDICES if window[index] is not center]
        other_eye_pyramid = [swap_eyes(level) for level in center.pyramid]
        if not next(self.motion.parameters()).requires_grad:
            aux_outputs = None

        # Flow is supervised on direct estimates, which give more training signal than adjacent flows do.
        if self.config.chained and aux_outputs is None:
            flows = self._compose_adjacent_flows(window, present_indices, tile)
            [stereo_flow] = self._estimate_flows(center, [other_eye_pyramid], tile)
        else:
            pyramids = [window[index].pyramid for index in present_indices]
            *temporal_flows, stereo_flow = self._estimate_flows(
                center, [*pyramids, other_eye_pyramid], tile, aux_outputs
            )
            flows = dict(zip(present_indices, temporal_flows, strict=True))

        neighbors = [View(window[index], flows[index]) if index in flows else None for index in NEIGHBOR_INDICES]
        return [*neighbors, View(center, stereo_flow, swap_eyes=True)]

    def _estimate_flows(
        self,
        source: FrameFeatures,
        target_pyramids: Sequence[list[Tensor]],
        tile: int | None,
        aux_outputs: AuxiliaryOutputs | None = None,
    ) -> list[Tensor]:
        """Return the flow from `source` to each of `target_pyramids`."""
        group_size = VIEW_COUNT if tile is None else max(MAX_FLOW_BATCH_PIXELS // source.pyramid[-1].numel(), 1)
        flows: list[Tensor] = []
        for group in batched(target_pyramids, group_size, strict=False):
            source_levels = [level.repeat(len(group), 1, 1, 1) for level in source.pyramid]
            target_levels = [torch.cat(levels) for levels in zip(*group, strict=True)]
            flow_levels = self.motion(source_levels, target_levels, tile)
            if aux_outputs is not None:
                aux_outputs.flows = [level.unflatten(0, (len(group), -1)) for level in flow_levels]
            # Only the flow loss trains the estimator, since the pixel loss gives it too little signal.
            flows += _clamp_vertical_flow(flow_levels[-1].detach().clone()).chunk(len(group))
        return flows

    def _compose_adjacent_flows(
        self, window: Sequence[FrameFeatures], indices: Sequence[int], tile: int | None
    ) -> dict[int, Tensor]:
        """Return the flow from the center to `window[index]` for each of `indices`, using only adjacent flows."""
        flows = {}
        for index in reversed(indices):  # newest first, since another thread may be estimating the previous pair
            if index > CENTER_INDEX:
                flows[index] = self._get_adjacent_flows(window[index - 1], window[index], tile).forward
            else:
                flows[index] = self._get_adjacent_flows(window[index], window[index + 1], tile).backward
        for near, far in (1, 0), (3, 4):
            if near in flows and far in flows:
                flows[far] = _clamp_vertical_flow(self.motion.compose_flows(flows[near], flows[far]))
        return flows

    def _get_adjacent_flows(self, earlier: FrameFeatures, later: FrameFeatures, tile: int | None) -> AdjacentFlows:
        """Return the flows between two consecutive frames. They are estimated once, and cached in `earlier`."""
        with earlier.adjacent_flows_lock:
            if earlier.adjacent_flows is None:
                [forward] = self._estimate_flows(earlier, [later.pyramid], tile)
                earlier.adjacent_flows = AdjacentFlows(forward, self.motion.invert_flow(forward))
            return earlier.adjacent_flows
