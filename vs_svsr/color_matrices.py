"""The standard RGB to YCbCr matrices."""

type Row = tuple[float, float, float]
type ColorMatrix = tuple[Row, Row, Row]
"""Rows give Y in 0..1, and Cb and Cr in -0.5..0.5, from R, G and B in 0..1."""


def build_ycbcr_matrix(kr: float, kb: float) -> ColorMatrix:
    """Return the matrix whose luma has the coefficient `kr` for red and `kb` for blue."""
    kg = 1 - kr - kb
    cb_scale, cr_scale = 2 - 2 * kb, 2 - 2 * kr
    return (kr, kg, kb), (-kr / cb_scale, -kg / cb_scale, 0.5), (0.5, -kg / cr_scale, -kb / cr_scale)


BT601 = build_ycbcr_matrix(0.299, 0.114)
BT709 = build_ycbcr_matrix(0.2126, 0.0722)
BT2020 = build_ycbcr_matrix(0.2627, 0.0593)
FCC = build_ycbcr_matrix(0.30, 0.11)
SMPTE240M = build_ycbcr_matrix(0.212, 0.087)
YCGCO: ColorMatrix = (0.25, 0.5, 0.25), (-0.25, 0.5, -0.25), (0.5, 0, -0.5)
