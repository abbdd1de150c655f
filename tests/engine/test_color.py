"""tests/plugin/test_color.py compares the conversions' results with VapourSynth's."""

import torch

from vs_svsr.engine import color
from vs_svsr.engine.frame import ColorFormat


def test_color_conversion_uses_no_matrix_product(operator_log):
    color_format = ColorFormat("yuv", 8, full_range=False, subsampling=(2, 2))
    input_planes = [torch.zeros(side, side, dtype=torch.uint8) for side in (8, 4, 4)]
    output_planes = [torch.zeros(side, side, dtype=torch.uint8) for side in (16, 8, 8)]
    rgb = torch.empty(3, 8, 8)
    strip = color.Strip(rgb, torch.ones(8, 8), torch.zeros(8, 8, 12), residual_top=0, top=0, bottom=8, scale=2)
    with operator_log:
        color.convert_to_rgb(input_planes, color_format, rgb)
        color.write_output_strip(strip, color_format, output_planes)
    operators = {name for name, _ in operator_log.calls}
    assert "addcmul_" in operators
    assert not operators & {*operator_log.MATRIX_OPERATORS, "matmul", "tensordot", "einsum"}
