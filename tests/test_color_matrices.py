"""The RGB to YCbCr matrices, compared with core.resize."""

import numpy as np
import pytest
import vapoursynth as vs
from helpers import core, get_samples

from vs_svsr import color_matrices


@pytest.mark.parametrize(
    ("name", "matrix_code"), [("BT709", 1), ("FCC", 4), ("BT601", 6), ("SMPTE240M", 7), ("YCGCO", 8), ("BT2020", 9)]
)
def test_matrix_matches_resize(name, matrix_code):
    primaries = [core.std.BlankClip(None, 1, 1, vs.RGBS, 1, color=rgb) for rgb in np.eye(3).tolist()]
    columns = [get_samples(clip.resize.Point(format=vs.YUV444PS, matrix=matrix_code)) for clip in primaries]
    np.testing.assert_allclose(getattr(color_matrices, name), np.column_stack(columns), atol=1e-6)
