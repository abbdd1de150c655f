"""Trans-SVSR as published (Imani, Islam and Wong, 2022), figure 1.

The stages are motion compensation, the Transformer, a 3-D convolution, the modified PAM and reconstruction.
docs/papers.md lists the choices that the paper leaves open. Video tensors are (n, c, t, h, w), with t = 5.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from vs_svsr.geometry import ceil_div
from vs_svsr.networks.base import AuxiliaryOutputs, FrameFeatures, Network, build_heads
from vs_svsr.networks.config import MAX_SCALE, NetworkConfig, limit_field
from vs_svsr.networks.flow import build_image_pyramid, estimate_coarse_to_fine, warp
from vs_svsr.networks.layers import ConvAct, clamp_input, make_channels_last
from vs_svsr.networks.lazy_feature_map import LazyFeatureMap, concatenate_rows
from vs_svsr.networks.parallax import iter_attention_maps, warp_by_attention

FRAME_COUNT = 5
PYRAMID_LEVELS = 6
MAX_FEATURE_SHIFT = 8  # rows by which the feed-forward layer may warp a feature, so that strips have a bounded halo


@dataclass(frozen=True, kw_only=True)
class TransSVSRConfig(NetworkConfig):
    """The hyperparameters of `PaperTransSVSR`."""

    width: int = limit_field(64, 1, 512)
    """Feature channels."""
    layers: int = limit_field(3, 0, 32)
    """The number of Transformer layers."""
    decoder: tuple[int, ...] = limit_field((256, 512, 1024, 1024, 512, 256, 128), 1, 2048)
    """The output channels of each reconstruction convolution."""
    # The ablations of table 6 turn these off one at a time: WMF, WOT, WOP, WOR and WSF.
    neighbours: bool = True
    transformer: bool = True
    pam: bool = True
    reconstruction: bool = True
    flow_feed_forward: bool = True
    scales: tuple[int, ...] = limit_field((4, 6), 1, MAX_SCALE)


PRESETS = {"paper": TransSVSRConfig()}


def _build_conv3d(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Conv3d:
    return nn.Conv3d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)


def warp_video(video: Tensor, flows: Tensor) -> Tensor:
    """Warp each frame of `video`, (n, c, t, h, w), by its flow in `flows`, (n, 2, t, h, w)."""
    warped = warp(video.transpose(1, 2).flatten(0, 1), flows.transpose(1, 2).flatten(0, 1))
    return torch.unflatten(warped, 0, (-1, FRAME_COUNT)).transpose(1, 2)


class SPyNet(nn.Module):
    """Section 3.1: the spatial pyramid flow network, with five separate convolutions per level."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Sequential(
                *(ConvAct(*channels, 1.4, kernel_size=7, relu=True) for channels in pairwise((8, 32, 64, 32, 16))),
                ConvAct(16, 2, 0.01, kernel_size=7),
            )
            for _ in range(PYRAMID_LEVELS)
        )

    def forward(self, center_pyramid: list[Tensor], other_pyramid: list[Tensor]) -> list[Tensor]:
        """Return the flow from the center to the other frame at each level of two RGB pyramids, coarsest first."""
        skipped_levels = PYRAMID_LEVELS - len(center_pyramid)  # a small frame lacks the coarsest levels

        def predict_update(level: int, center: Tensor, warped: Tensor, flow: Tensor) -> Tensor:
            update: Tensor = self.convs[skipped_levels + level](torch.cat([center, warped, flow], 1))
            return update.float()

        return estimate_coarse_to_fine(center_pyramid, other_pyramid, predict_update)


def compute_positional_encoding(channels: int, times: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the sinusoidal encoding, (channels, t, h, w), of three vectors of coordinates.

    Each axis gets a third of the channels, rounded up to an even count. The surplus is dropped from the last axis.
    """
    axis_channels = 2 * ceil_div(channels, 6)
    frequencies = 10000 ** (-torch.arange(0, axis_channels, 2, device=times.device) / axis_channels)
    encodings = []
    for coordinates in torch.meshgrid(times, rows, columns, indexing="ij"):
        angles = frequencies.view(-1, 1, 1, 1) * coordinates
        encodings.append(torch.stack([angles.sin(), angles.cos()], 1).flatten(0, 1))
    return torch.cat(encodings)[:channels]


class ChannelNorm(nn.LayerNorm):
    """Layer normalization for channels-first tensors."""

    def forward(self, x: Tensor) -> Tensor:
        """Normalize `x`, (n, c, ...), over its channels at each position."""
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class ResidualBlock3d(nn.Module):
    """Two 3×3×3 convolutions with a skip connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_build_conv3d(channels, channels), nn.ReLU(), _build_conv3d(channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        """Return x + conv(relu(conv(x))) for a video tensor."""
        return x.add(self.body(x))


class SelfAttention(nn.Module):
    """Figure 3, and equations 3 to 6. Each channel is a head."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = _build_conv3d(channels, channels)
        self.key = _build_conv3d(channels, channels)
        self.value = _build_conv3d(channels, channels)
        self.refine = nn.Sequential(_build_conv3d(channels, channels), nn.BatchNorm3d(channels), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        """Attend from each frame of the video tensor `x` to all five at the same pixel, and add the result to `x`."""
        query = self.query(x).transpose(1, 2)[:, :, :, None]  # (n, query time, c, 1, h, w)
        similarity = (query * self.key(x)[:, None]).softmax(3)
        weights = self.refine(similarity.flatten(0, 1)).view(similarity.shape)
        return x.add((weights * self.value(x)[:, None]).sum(3).transpose(1, 2))


class FlowFeedForward(nn.Module):
    """Figure 4, and equations 7 and 8: the feed-forward layer that uses optical flow."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(_build_conv3d(3 * channels, channels), ResidualBlock3d(channels))
        self.out = nn.Sequential(ChannelNorm(channels), _build_conv3d(channels, channels, 1), nn.LeakyReLU(0.1))

    def forward(self, attended: Tensor, flows: Tensor) -> Tensor:
        """Fuse the video tensor `attended` with a copy of it that is warped by `flows`, (n, 2, t, h, w)."""
        flow_features = torch.cat([attended, warp_video(attended, flows)], 1)
        y: Tensor = self.out(attended + self.residual(torch.cat([attended, flow_features], 1)))
        return y


class MlpFeedForward(nn.Module):
    """The standard Transformer feed-forward layer, for the WSF ablation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _build_conv3d(channels, 4 * channels, 1), nn.ReLU(), _build_conv3d(4 * channels, channels, 1)
        )

    def forward(self, attended: Tensor, flows: Tensor) -> Tensor:
        """Apply two linear layers to each token of the video tensor `attended`. `flows` is unused."""
        y: Tensor = self.body(attended)
        return y


class TransformerLayer(nn.Module):
    """Self-attention and a feed-forward layer, each followed by layer normalization."""

    halo = 2 + (MAX_FEATURE_SHIFT + 1) + 3  # attention, the warp, and the feed-forward convolutions

    def __init__(self, config: TransSVSRConfig) -> None:
        super().__init__()
        self.attention = SelfAttention(config.width)
        self.feed_forward = FlowFeedForward(config.width) if config.flow_feed_forward else MlpFeedForward(config.width)
        self.first_norm = ChannelNorm(config.width)
        self.second_norm = ChannelNorm(config.width)

    def forward(self, x: Tensor, flows: Tensor) -> Tensor:
        """Transform the video tensor `x`, given `flows`, (n, 2, t, h, w). The shape is preserved."""
        x = self.first_norm(self.attention(x))
        y: Tensor = self.second_norm(x + self.feed_forward(x, flows))
        return y


class Transformer(nn.Module):
    """Figure 2: the spatio-temporal Transformer."""

    def __init__(self, config: TransSVSRConfig) -> None:
        super().__init__()
        self.encoder = ResidualBlock3d(config.width)
        self.layers = nn.ModuleList(TransformerLayer(config) for _ in range(config.layers))
        self.decoder = nn.Sequential(ResidualBlock3d(config.width), _build_conv3d(config.width, config.width))
        self.halo = 5 + config.layers * TransformerLayer.halo

    def forward(self, x: Tensor, flows: Tensor, top: int) -> Tensor:
        """Transform the video tensor `x`, a strip that starts at row `top`, given `flows`, (n, 2, t, h, w)."""
        times, rows, columns = (torch.arange(size, device=x.device) for size in x.shape[2:])
        x = self.encoder(x)
        x = x + compute_positional_encoding(x.shape[1], times, rows + top, columns).to(x.dtype)
        flows = torch.stack([flows[:, 0], flows[:, 1].clamp(-MAX_FEATURE_SHIFT, MAX_FEATURE_SHIFT)], 1)
        for layer in self.layers:
            x = layer(x, flows)
        y: Tensor = self.decoder(x)
        return y


class ModifiedPAM(nn.Module):
    """Figure 5: parallax attention without valid masks, followed by three convolutions."""

    halo = 4

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = ConvAct(channels, channels, 0.5, kernel_size=1)
        self.key = ConvAct(channels, channels, 0.5, kernel_size=1)
        self.convs = nn.Sequential(
            ConvAct(2 * channels, 2 * channels, kernel_size=5, relu=True),
            nn.BatchNorm2d(2 * channels),
            ConvAct(2 * channels, 2 * channels, relu=True),
            nn.BatchNorm2d(2 * channels),
            nn.Dropout(0.5),
            ConvAct(2 * channels, channels, relu=True),
            nn.BatchNorm2d(channels),
        )

    def forward(self, x: Tensor, aux_outputs: AuxiliaryOutputs | None = None) -> Tensor:
        """Fuse each eye's `x`, (n, c, h, w), with the other eye's warped features. The shape is preserved."""
        strips = iter_attention_maps(self.query(x[0::2]), self.key(x[1::2]), aux_outputs)
        warped = concatenate_rows([warp_by_attention(maps, x[:, :, rows]) for rows, maps in strips])
        y: Tensor = self.convs(make_channels_last(torch.cat([x, warped.to(x.dtype)], 1)))
        return y


class PaperTransSVSR(Network):
    """Trans-SVSR with the paper's architecture."""

    filter_name = "TransSVSR"
    radius = 2
    encoder_halo = 0
    feature_channels = 6  # three fp32 channels take the memory of six fp16 ones
    config: TransSVSRConfig

    def __init__(self, config: TransSVSRConfig) -> None:
        super().__init__(config)
        channels = config.width
        self.peak_strip_channels = max(200 * channels, 4 * max(config.decoder))

        # Checkpoints depend on the modules' names, and saved optimizer states on their order.
        self.spynet = SPyNet()
        self.lift = _build_conv3d(3, channels)
        if config.transformer:
            self.transformer = Transformer(config)
        self.collapse = nn.Sequential(
            nn.Conv3d(channels, channels, (FRAME_COUNT, 3, 3), padding=(0, 1, 1)), nn.LeakyReLU(0.1)
        )
        if config.pam:
            self.pam = ModifiedPAM(channels)
        layer_channels = [2 * channels if config.pam else channels]
        if config.reconstruction:
            layer_channels += config.decoder
        self.reconstruction = nn.ModuleList(ConvAct(*pair, 1.4, relu=True) for pair in pairwise(layer_channels))
        self.reconstruction.append(ConvAct(layer_channels[-1], 3))
        self.heads = build_heads(3, config.scales)

    def encode_frame(self, rgb: Tensor) -> Tensor:
        """Return `rgb`, (n, 3, h, w), clamped. This network warps frames before it extracts features."""
        return clamp_input(rgb)

    def build_pyramid(self, rgb: Tensor) -> list[Tensor]:
        """Return up to six zero-centered levels of `rgb`, (n, 3, h, w), coarsest first."""
        return build_image_pyramid(clamp_input(rgb) - 0.5, 1)[-PYRAMID_LEVELS:]

    def predict_residual(
        self,
        window: Sequence[FrameFeatures],
        scale: int,
        tile: int | None = None,
        aux_outputs: AuxiliaryOutputs | None = None,
    ) -> LazyFeatureMap:
        """Return the residual, (n, 3 × scale², h, w). Motion is compensated immediately, and the rest on demand."""
        center = window[self.radius]
        if not self.config.neighbours:
            window = [center] * FRAME_COUNT

        # Motion compensation.
        video, flows = self._compensate_motion(window, aux_outputs)

        # The Transformer, between two 3-D convolutions. The second reduces five frames to one.
        def transform_rows(top: int, bottom: int) -> Tensor:
            x = self.lift(video[..., top:bottom, :].to(self.lift.weight.dtype))
            if self.config.transformer:
                x = self.transformer(x, flows[..., top:bottom, :], top)
            return make_channels_last(self.collapse(x)[:, :, 0])

        transformer_halo = self.transformer.halo if self.config.transformer else 0
        x = LazyFeatureMap(center.height, transform_rows).add_halo(2 + transformer_halo)

        # The modified PAM.
        if self.config.pam:
            x = x.apply_layer(lambda rows: torch.cat([self.pam(rows, aux_outputs), rows], 1), ModifiedPAM.halo)

        # Reconstruction and sub-pixel convolution.
        for layer in self.reconstruction:
            x = x.apply_layer(layer, halo=1)
        return x.apply_layer(self.heads[str(scale)], halo=1)

    def _compensate_motion(
        self, window: Sequence[FrameFeatures], aux_outputs: AuxiliaryOutputs | None
    ) -> tuple[Tensor, Tensor]:
        """Return the frames warped to the center one, (n, 3, t, h, w), and the flows to them, (n, 2, t, h, w)."""
        center = window[self.radius]
        flow_pyramids = []
        frame_flows = []
        for frame in window:
            if frame is center:
                frame_flows.append(torch.zeros_like(center.pyramid[-1][:, :2]))
            else:
                flow_pyramids.append(self.spynet(center.pyramid, frame.pyramid))
                frame_flows.append(flow_pyramids[-1][-1])
        if aux_outputs is not None:
            aux_outputs.flows = [torch.stack(levels) for levels in zip(*flow_pyramids, strict=True)]
        video = torch.stack([frame.get_rows(0, center.height) for frame in window], 2)
        flows = torch.stack(frame_flows, 2)
        return warp_video(video, flows), flows
