"""Ensembles: the residuals of several networks, or of one network on flipped inputs, are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vs_svsr.engine.features import extract_tiled_features
from vs_svsr.engine.memory_plan import MemoryPlan
from vs_svsr.networks.base import FrameFeatures, Network
from vs_svsr.networks.layers import make_channels_last, swap_eyes
from vs_svsr.networks.lazy_feature_map import LazyFeatureMap

HEIGHT_DIM, WIDTH_DIM = -2, -1
# There are no 90° rotations, which would make the parallax vertical.
SELF_ENSEMBLE_FLIPS = (), (WIDTH_DIM,), (HEIGHT_DIM,), (HEIGHT_DIM, WIDTH_DIM)


@dataclass(frozen=True)
class EnsembleMember:
    """A network, and the dimensions along which its input is flipped."""

    network: Network
    flip_dims: tuple[int, ...] = ()

    def extract_features(self, rgb: Tensor, plan: MemoryPlan) -> FrameFeatures:
        """Flip the stereo frame `rgb`, (2, 3, h, w), and encode it."""
        return extract_tiled_features(self.network, self._flip_frame(rgb), plan)

    def unflip_residual(self, residual: Tensor, scale: int) -> Tensor:
        """Undo the flips on `residual`, (2, 3 × scale², h, w), including the order of each pixel's sub-pixels."""
        subpixels = torch.unflatten(self._flip_frame(residual), 1, (3, scale, scale))
        return subpixels.flip([dim - 2 for dim in self.flip_dims]).flatten(1, 3)

    def _flip_frame(self, x: Tensor) -> Tensor:
        """Flip `x`, (2, c, h, w). A horizontal flip also swaps the eyes, to preserve the sign of the disparity."""
        if WIDTH_DIM in self.flip_dims:
            x = swap_eyes(x)
        return x.flip(self.flip_dims) if self.flip_dims else x


def predict_mean_residual(
    members: Sequence[EnsembleMember], window: Sequence[Sequence[FrameFeatures]], scale: int, tile: int
) -> LazyFeatureMap:
    """Return the mean of the members' residuals, (2, 3 × scale², h, w). `window` is indexed by frame, then member."""
    height = window[0][0].height

    def predict_residual(index: int) -> LazyFeatureMap:
        member_window = [frame[index] for frame in window]
        return members[index].network.predict_residual(member_window, scale, tile if tile < height else None)

    if len(members) == 1:
        return predict_residual(0)
    total = torch.zeros(())
    for index, member in enumerate(members):
        total = total + member.unflip_residual(predict_residual(index).materialize(tile), scale).float()
    return LazyFeatureMap.from_tensor(make_channels_last(total / len(members)))
