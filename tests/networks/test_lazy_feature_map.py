from functools import partial

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from vs_svsr.networks.lazy_feature_map import LazyFeatureMap


def blur_vertically(x, halo):
    return F.avg_pool2d(F.pad(x, (0, 0, halo, halo)), (2 * halo + 1, 1), 1)


@given(st.integers(1, 60), st.integers(1, 30), st.lists(st.integers(1, 3), max_size=5))
def test_strips_equal_the_untiled_result(height, tile, halos):
    expected = torch.rand(1, 1, height, 2)
    lazy_map = LazyFeatureMap.from_tensor(expected)
    for halo in halos:
        expected = blur_vertically(expected, halo)
        lazy_map = lazy_map.apply_layer(partial(blur_vertically, halo=halo), halo)
    torch.testing.assert_close(lazy_map.materialize(tile), expected, atol=2e-5, rtol=1e-4)


def test_each_source_row_is_computed_once():
    computed_rows = []

    def compute_rows(top, bottom):
        computed_rows.extend(range(top, bottom))
        return torch.ones(1, 1, bottom - top, 2)

    lazy_map = LazyFeatureMap(50, compute_rows)
    for _ in range(4):
        lazy_map = lazy_map.apply_layer(partial(blur_vertically, halo=2), halo=2)
    lazy_map.materialize(tile=8)
    assert computed_rows == list(range(50))
