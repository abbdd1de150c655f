"""Low-resolution frames with their target and flow, and transforms that keep the three consistent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from vs_svsr.networks.layers import swap_eyes


@dataclass(frozen=True)
class Batch:
    """One or more stereo pairs, with the eyes interleaved along n. Colors are RGB in 0..1.

    No method indexes a tensor with a list, because that synchronizes with the GPU.
    """

    lr_frames: Tensor
    """(time, n, 3, h, w)."""
    target: Tensor
    """The high-resolution center frame: (n, 3, h × scale, w × scale)."""
    flow: Tensor
    """(view, n, 2, h, w), as in `GroundTruthSample.flow`, and NaN where it is unknown."""

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.lr_frames, self.target, self.flow))

    @property
    def scale(self) -> int:
        """The upscaling factor from `lr_frames` to `target`."""
        return self.target.shape[-1] // self.lr_frames.shape[-1]

    @property
    def center_frame(self) -> Tensor:
        """The low-resolution frame that corresponds to `target`: (n, 3, h, w)."""
        return self.lr_frames[len(self.lr_frames) // 2]

    @staticmethod
    def concatenate(batches: Sequence[Batch]) -> Batch:
        """Concatenate `batches` along n, into new fp32 tensors."""
        lr_frames, targets, flows = zip(*batches, strict=True)
        return Batch(torch.cat(lr_frames, 1).float(), torch.cat(targets).float(), torch.cat(flows, 1).float())

    def upscale_bicubic(self) -> Tensor:
        """Return the center frame at the size of `target`, without clamping."""
        return F.interpolate(self.center_frame, scale_factor=self.scale, mode="bicubic")

    def transform_images(self, transform: Callable[[Tensor], Tensor]) -> Batch:
        """Apply `transform` to `lr_frames` and `target`. The flow is unchanged."""
        return replace(self, lr_frames=transform(self.lr_frames), target=transform(self.target))

    def select_eye(self, index: int) -> Batch:
        """Return views of the single element `index` along n."""
        eye = slice(index, index + 1)
        return Batch(self.lr_frames[:, eye], self.target[eye], self.flow[:, eye])

    def flip_horizontally(self) -> Batch:
        """Mirror left to right. The eyes are swapped too, which preserves the sign of the disparity."""
        lr_frames, target, flow = (tensor.flip(-1) for tensor in self)
        flow[:, :, 0] *= -1
        return Batch(swap_eyes(lr_frames, 1), swap_eyes(target), swap_eyes(flow, 1))

    def flip_vertically(self) -> Batch:
        """Mirror top to bottom."""
        lr_frames, target, flow = (tensor.flip(-2) for tensor in self)
        flow[:, :, 1] *= -1
        return Batch(lr_frames, target, flow)

    def reorder_frames(self, indices: Sequence[int]) -> Batch:
        """Return the frames at `indices`, whose middle element must be the center frame's index.

        Any other copy of the center frame gets zero flow.
        """
        center_index = len(self.lr_frames) // 2
        flow_by_frame = [*self.flow[:center_index], torch.zeros_like(self.flow[0]), *self.flow[center_index:-1]]
        temporal_flows = [flow_by_frame[index] for index in indices]
        del temporal_flows[len(indices) // 2]
        lr_frames = torch.stack([self.lr_frames[index] for index in indices])
        return Batch(lr_frames, self.target, torch.stack([*temporal_flows, self.flow[-1]]))
