"""The interface of every network, through which the engine and the trainer run it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from vs_svsr.networks.config import NetworkConfig
from vs_svsr.networks.layers import ConvAct, compute_contrast_mask
from vs_svsr.networks.lazy_feature_map import LazyFeatureMap

RESIDUAL_SCALE = 8  # networks predict the residual times this, the gain that `subtract_local_mean` gives their input


class AdjacentFlows(NamedTuple):
    """The flow from a frame to the next one, and its inverse. Each is (n, 2, h, w)."""

    forward: Tensor
    backward: Tensor


@dataclass(eq=False)
class FrameFeatures:
    """The results that are computed once per stereo frame, and shared by all windows that contain it."""

    height: int
    get_features: Callable[[int, int], tuple[Tensor, int]]
    """Given (top, bottom), return features that cover at least those rows, and the index of their first row."""
    pyramid: list[Tensor] = field(default_factory=list)
    """The input of flow estimation, coarsest level first."""
    is_cached: bool = True
    """Whether the features of the full frame are in memory. If not, `get_features` computes them on demand."""
    adjacent_flows: AdjacentFlows | None = None
    """Set by the first window that needs them, under `adjacent_flows_lock`."""
    adjacent_flows_lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def from_tensor(cls, features: Tensor, pyramid: list[Tensor]) -> FrameFeatures:
        """Wrap the `features` of a full frame, (n, c, h, w)."""
        return cls(features.shape[2], lambda top, bottom: (features, 0), pyramid)

    def get_rows(self, top: int, bottom: int) -> Tensor:
        """Return exactly the rows `top:bottom` of the features, (n, c, bottom - top, w)."""
        features, features_top = self.get_features(top, bottom)
        return features[:, :, top - features_top : bottom - features_top]


@dataclass
class AuxiliaryOutputs:
    """Intermediate results that a forward pass records for the training losses."""

    flows: list[Tensor] = field(default_factory=list)
    """One per pyramid level, coarsest first, each (view, n, 2, h, w): the neighbors, then the other eye if aligned."""
    attention: Tensor | None = None
    """The parallax attention maps, (n, h, w, w): each pixel's weights along the same row of the other eye."""


class Network(nn.Module, ABC):
    """A stereo super-resolution network, which predicts the residual over bicubic upscaling."""

    filter_name: ClassVar[str]
    """The VapourSynth filter that runs this network."""
    radius: int
    """The number of frames that it reads on each side of the center frame."""
    encoder_halo: int
    """The number of rows by which the receptive field of `encode_frame` extends up and down."""
    feature_channels: int
    """The channel count of the result of `encode_frame`."""
    peak_strip_channels: int
    """An upper bound on the channels that are allocated at once for a strip. The memory plan depends on it."""
    adjacent_flow_channels = 0
    """The channel count of `FrameFeatures.adjacent_flows`, if this network sets them."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.scales = config.scales

    @abstractmethod
    def encode_frame(self, rgb: Tensor) -> Tensor:
        """Return the features, (n, c, h, w), of one frame or of a strip of it, `rgb`, (n, 3, h, w)."""

    def build_pyramid(self, rgb: Tensor) -> list[Tensor]:
        """Return the flow estimator's input for `rgb`, (n, 3, h, w), coarsest level first. It is empty without flow."""
        return []

    def extract_frame_features(self, rgb: Tensor) -> FrameFeatures:
        """Compute the features and the pyramid of `rgb`, (n, 3, h, w), in one untiled pass."""
        return FrameFeatures.from_tensor(self.encode_frame(rgb), self.build_pyramid(rgb))

    @abstractmethod
    def predict_residual(
        self,
        window: Sequence[FrameFeatures],
        scale: int,
        tile: int | None = None,
        aux_outputs: AuxiliaryOutputs | None = None,
    ) -> LazyFeatureMap:
        """Return the center frame's residual times RESIDUAL_SCALE, before pixel shuffle: (n, 3 × scale², h, w).

        `window` has 2 × radius + 1 frames, with the center frame's object in place of each missing neighbor. `tile`
        limits the strip height of passes over the full frame. If `aux_outputs` is given, it is filled in.
        """

    def forward(self, frames: Sequence[Tensor], scale: int, aux_outputs: AuxiliaryOutputs | None = None) -> Tensor:
        """Upscale the center one of an odd number of RGB `frames`, each (n, 3, h, w), to (n, 3, h × scale, w × scale).

        A single frame is treated as a still image. The result is not clamped.
        """
        center_index = len(frames) // 2
        available_radius = min(center_index, self.radius)
        features = {
            offset: self.extract_frame_features(frames[center_index + offset])
            for offset in range(-available_radius, available_radius + 1)
        }
        window = [features.get(offset, features[0]) for offset in range(-self.radius, self.radius + 1)]
        residual = self.predict_residual(window, scale, None, aux_outputs).materialize()
        return add_bicubic_base(frames[center_index], residual, scale)


def build_heads(in_channels: int, scales: Sequence[int]) -> nn.ModuleDict:
    """Return one sub-pixel convolution per scale, keyed by `str(scale)`, with 3 × scale² output channels."""
    return nn.ModuleDict({str(scale): ConvAct(in_channels, 3 * scale**2, 0.01) for scale in scales})


def compute_residual_gain(rgb: Tensor) -> Tensor:
    """Return the factor, (n, 1, h, w), that is applied to the predicted residual of `rgb`, (n, 3, h, w).

    It undoes RESIDUAL_SCALE, and is zero in flat regions so that flat colors are reproduced exactly.
    """
    return compute_contrast_mask(rgb) / RESIDUAL_SCALE


def add_bicubic_base(rgb: Tensor, residual: Tensor, scale: int) -> Tensor:
    """Upscale `rgb`, (n, 3, h, w), with bicubic, and add the pixel-shuffled `residual`, (n, 3 × scale², h, w)."""
    hr_residual = F.pixel_shuffle(residual * compute_residual_gain(rgb), scale)
    return F.interpolate(rgb, scale_factor=scale, mode="bicubic") + hr_residual
