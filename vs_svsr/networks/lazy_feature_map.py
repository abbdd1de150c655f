"""Feature maps that are computed one strip of rows at a time, so that peak memory depends on the strip height."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from vs_svsr.geometry import round_down, round_up


def iter_strips(height: int, tile: int) -> Iterator[tuple[int, int]]:
    """Yield the half-open ranges (top, bottom) that divide `height` rows into strips of at most `tile`, in order."""
    for top in range(0, height, tile):
        yield top, min(top + tile, height)


def concatenate_rows(strips: list[Tensor]) -> Tensor:
    """Concatenate `strips` along the height dimension. A single strip is not copied."""
    return strips[0] if len(strips) == 1 else torch.cat(strips, -2)


class LazyFeatureMap:
    """An (n, c, height, w) tensor whose rows are computed on demand, by `compute_rows(top, bottom)`."""

    def __init__(self, height: int, compute_rows: Callable[[int, int], Tensor]) -> None:
        self.height = height
        self.compute_rows = compute_rows

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> LazyFeatureMap:
        """Wrap `tensor`, (n, c, h, w), whose rows are already computed."""
        return cls(tensor.shape[-2], lambda top, bottom: tensor[..., top:bottom, :])

    def materialize(self, tile: int | None = None) -> Tensor:
        """Compute the complete tensor, in strips of `tile` rows or in one pass."""
        if tile is None or tile >= self.height:
            return self.compute_rows(0, self.height)
        output = None
        for top, bottom in iter_strips(self.height, tile):  # concatenating the strips would take twice the memory
            rows = self.compute_rows(top, bottom)
            if output is None:
                batch_size, channels, _, width = rows.shape
                output = rows.new_empty(batch_size, self.height, width, channels).movedim(-1, 1)
            output[..., top:bottom, :] = rows
        assert output is not None
        return output

    def add_halo(self, halo: int, alignment: int = 1) -> LazyFeatureMap:
        """Return a map that computes `halo` extra rows above and below each strip, and crops them off.

        Use it if `compute_rows` is inexact within `halo` rows of a strip's edges, as a padded convolution is. The
        extended strip starts and ends at a multiple of `alignment` rows.
        """

        def compute_rows(top: int, bottom: int) -> Tensor:
            start = max(round_down(top - halo, alignment), 0)
            stop = min(round_up(bottom + halo, alignment), self.height)
            rows = self.compute_rows(start, stop)
            return rows if (start, stop) == (top, bottom) else rows[..., top - start : bottom - start, :]

        return LazyFeatureMap(self.height, compute_rows)

    def apply_layer(self, layer: Callable[[Tensor], Tensor], halo: int, alignment: int = 1) -> LazyFeatureMap:
        """Return the output of `layer`, whose receptive field extends `halo` rows up and down.

        `layer` must preserve the height. It receives strips that start at a multiple of `alignment` rows.
        """
        source = self.cache_tail_rows(2 * (halo + alignment - 1))
        output = LazyFeatureMap(self.height, lambda top, bottom: layer(source.compute_rows(top, bottom)))
        return output.add_halo(halo, alignment)

    def cache_tail_rows(self, row_count: int) -> LazyFeatureMap:
        """Return a map that keeps the last `row_count` rows of each strip, for the overlapping strip that follows.

        Without this cache, the recomputed halos would accumulate from layer to layer.
        """
        tail: Tensor | None = None
        tail_bottom = 0

        def compute_rows(top: int, bottom: int) -> Tensor:
            nonlocal tail, tail_bottom
            if tail is not None and tail_bottom - tail.shape[-2] <= top < tail_bottom <= bottom:
                strips = [tail[..., top - tail_bottom :, :]]
                if bottom > tail_bottom:
                    strips.append(self.compute_rows(tail_bottom, bottom))
                rows = concatenate_rows(strips)
            else:
                rows = self.compute_rows(top, bottom)
            is_full_frame = top == 0 and bottom >= self.height
            tail = None if row_count == 0 or is_full_frame else rows[..., -row_count:, :].clone()
            tail_bottom = bottom
            return rows

        return LazyFeatureMap(self.height, compute_rows)
