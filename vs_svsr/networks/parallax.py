"""Parallax attention (Wang et al., 2019 and 2021), in which each pixel attends to the same row of the other eye.

Attention maps are (n, h, w, w), and sum to 1 along the last dimension. Each pair has M(R→L), and then M(L→R).
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from vs_svsr.networks.base import AuxiliaryOutputs
from vs_svsr.networks.layers import swap_eyes
from vs_svsr.networks.lazy_feature_map import iter_strips

CPU_MAP_ENTRIES = 2**21  # per eye and strip, so that the maps stay in the cache
GPU_MAP_ENTRIES_PER_PIXEL = 256  # per strip; with smaller strips, launch overhead dominates
MATCH_WINDOW = 17  # pixels of a row, over which the match error is averaged
FALSE_MATCH_RATIO = 1 / 3  # of a match's squared error to that of a one-pixel shift, at which confidence is 0.5


def compute_attention_maps(query: Tensor, key: Tensor) -> Tensor:
    """Return both eyes' attention maps from the left eyes' `query` and the right eyes' `key`, each (n / 2, c, h, w)."""
    scores = query.permute(0, 2, 3, 1) @ key.permute(0, 2, 1, 3)
    return torch.stack([scores, scores.mT], 1).flatten(0, 1).softmax(-1)


def iter_attention_maps(
    query: Tensor, key: Tensor, aux_outputs: AuxiliaryOutputs | None
) -> Iterator[tuple[slice, Tensor]]:
    """Yield (rows, attention maps) in strips, since the maps' size is quadratic in the width.

    With `aux_outputs` there is one strip, whose maps are recorded there for the losses.
    """
    height, width = query.shape[2:]
    max_entries = CPU_MAP_ENTRIES if query.is_cpu else GPU_MAP_ENTRIES_PER_PIXEL * height * width
    tile = max(max_entries // width**2, 1) if aux_outputs is None else height
    for top, bottom in iter_strips(height, tile):
        maps = compute_attention_maps(query[:, :, top:bottom], key[:, :, top:bottom])
        if aux_outputs is not None:
            aux_outputs.attention = maps
        yield slice(top, bottom), maps


def warp_by_attention(maps: Tensor, x: Tensor) -> Tensor:
    """Return the other eye's `x`, (n, c, h, w), warped to each eye by the attention `maps`."""
    return (maps @ swap_eyes(x).permute(0, 2, 3, 1).to(maps.dtype)).permute(0, 3, 1, 2)


def compute_valid_masks(maps: Tensor) -> Tensor:
    """Return iPASSR's valid masks, (n, 1, h, w), in 0..1, which are near 0 at occlusions. They have no gradient.

    A mask is tanh(5p), where p is the probability that attending to the other eye and back ends within 2 pixels.
    """
    maps = maps.detach()
    relaxed_maps = F.pad(swap_eyes(maps), (2, 2)).unfold(-1, 5, 1).sum(-1)
    return torch.tanh(5 * (maps * relaxed_maps.mT).sum(-1))[:, None]


@torch.no_grad()
def compute_match_confidence(features: Tensor, warped: Tensor) -> Tensor:
    """Return the confidence, (n, 1, h, w), in 0..1, that `warped` matches `features`, both (n, c, h, w).

    It is near 1 where their local squared error is far below that of `features` shifted by one pixel.
    """

    def compute_local_energy(difference: Tensor) -> Tensor:
        energy = torch.linalg.vecdot(difference, difference, dim=1)[:, None].float()
        return F.avg_pool2d(energy, (1, MATCH_WINDOW), 1, (0, MATCH_WINDOW // 2))

    match_error = compute_local_energy(warped - features)
    shift_error = compute_local_energy(features.diff(dim=3, append=features[..., -1:]))
    return (1 / (1 + (match_error / (FALSE_MATCH_RATIO * shift_error + 1e-6)) ** 6)).to(features.dtype)
