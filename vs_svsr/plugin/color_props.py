"""Reading a frame's color props, and deriving those of the upscaled frame."""

from dataclasses import dataclass, replace

import vapoursynth as vs
from vstools import ChromaLocation, FieldBased, Matrix, Primaries, Range

from vs_svsr import color_matrices
from vs_svsr.engine.frame import ColorFormat
from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size

MAX_SD_SIZE = Size(1024, 576)
MAX_NTSC_HEIGHT = 486

LINEAR_MATRICES = {
    Matrix.BT709: color_matrices.BT709,
    Matrix.FCC: color_matrices.FCC,
    Matrix.BT470_BG: color_matrices.BT601,
    Matrix.ST170_M: color_matrices.BT601,
    Matrix.ST240_M: color_matrices.SMPTE240M,
    Matrix.YCGCO: color_matrices.YCGCO,
    Matrix.BT2020_NCL: color_matrices.BT2020,
}
"""The coefficients of each `_Matrix` value that is a linear transform of R'G'B'."""

CHROMA_POSITIONS = {
    ChromaLocation.LEFT: (0.5, 0.0),
    ChromaLocation.CENTER: (0.5, 0.5),
    ChromaLocation.TOP_LEFT: (0.0, 0.0),
    ChromaLocation.TOP: (0.0, 0.5),
    ChromaLocation.BOTTOM_LEFT: (1.0, 0.0),
    ChromaLocation.BOTTOM: (1.0, 0.5),
}
"""The (y, x) position of a chroma sample, from the first (0) to the last (1) of the luma samples that it covers."""


def guess_matrix(size: Size, primaries: int | None = None) -> Matrix:
    """Return the matrix that a player assumes for untagged YUV of `size`, whose H.273 `primaries` code may be known.

    Either side can exceed standard definition, so that one eye of half-width HD is still BT.709.
    """
    if primaries == Primaries.BT2020:
        return Matrix.BT2020_NCL
    if size.width > MAX_SD_SIZE.width or size.height > MAX_SD_SIZE.height:
        return Matrix.BT709
    return Matrix.BT470_BG if size.height > MAX_NTSC_HEIGHT else Matrix.ST170_M


def get_tagged_matrix(frame: vs.VideoFrame) -> Matrix | None:
    """Return the YUV matrix in `frame`'s `_Matrix` prop, or None if that is missing, unspecified, RGB or unknown."""
    code = frame.props.get("_Matrix")
    for matrix in Matrix:
        if matrix == code and matrix > Matrix.RGB and not matrix.is_unspecified:
            return matrix
    return None


@dataclass(frozen=True)
class ColorProps:
    """A frame's format, with its `_Matrix`, `_Range` and `_ChromaLocation` (`siting`). None is left unspecified."""

    format: vs.VideoFormat
    matrix: Matrix
    range: Range
    siting: ChromaLocation

    @staticmethod
    def from_frame(frame: vs.VideoFrame) -> ColorProps:
        """Read `frame`'s props, with a player's defaults for missing ones. Raise `SvsrError` if it is interlaced."""
        props = frame.props
        if props.get("_FieldBased") in (FieldBased.BFF, FieldBased.TFF):
            raise SvsrError(
                f"the clip is interlaced (_FieldBased={props['_FieldBased']}); deinterlace it, or override a wrong "
                "tag with std.SetFieldBased(0) in a script or --progressive in a command."
            )
        if frame.format.color_family == vs.RGB:
            matrix = Matrix.RGB
            default_range = Range.FULL
        else:
            matrix = get_tagged_matrix(frame) or guess_matrix(Size(frame.width, frame.height), props.get("_Primaries"))
            default_range = Range.LIMITED
        siting_code = props.get("_ChromaLocation")
        siting = next((location for location in ChromaLocation if location == siting_code), ChromaLocation.LEFT)
        return ColorProps(frame.format, matrix, Range(props.get("_Range", default_range)), siting)

    def to_color_format(self) -> ColorFormat:
        """Return the engine's description of these samples."""
        format = self.format
        return ColorFormat(
            "rgb" if format.color_family == vs.RGB else "yuv" if format.color_family == vs.YUV else "gray",
            format.bits_per_sample if format.sample_type == vs.INTEGER else None,
            self.range == Range.FULL,
            # ICtCp and constant luminance use the same substitute matrix for input and output, which preserves levels.
            LINEAR_MATRICES.get(self.matrix, color_matrices.BT2020),
            (1 << format.subsampling_h, 1 << format.subsampling_w),
            CHROMA_POSITIONS[self.siting],
        )

    def write_to_frame(self, frame: vs.VideoFrame) -> None:
        """Set the props of a writable `frame`. A guessed matrix is included, or the new size would change the guess."""
        frame.props["_Matrix"] = int(self.matrix)
        frame.props["_Range"] = int(self.range)
        if self.format.color_family == vs.YUV:
            frame.props["_ChromaLocation"] = int(self.siting)
        else:
            frame.props.pop("_ChromaLocation", None)


def derive_output_props(source: vs.VideoFrame, output_format: vs.VideoFormat, scale: int) -> ColorProps:
    """Return the color props of `source` after it is upscaled by `scale` and converted to `output_format`.

    Raises `SvsrError` if `source` is interlaced, or if it must be converted to RGB and its matrix is not linear.
    """
    source_props = ColorProps.from_frame(source)
    source_is_rgb = source_props.matrix == Matrix.RGB
    output_is_rgb = output_format.color_family == vs.RGB
    if source_is_rgb == output_is_rgb:
        return replace(source_props, format=output_format)
    if source_is_rgb:
        matrix = guess_matrix(Size(source.width, source.height).scale_by(scale), source.props.get("_Primaries"))
        return ColorProps(output_format, matrix, Range.LIMITED, source_props.siting)
    if source_props.matrix not in LINEAR_MATRICES:
        raise SvsrError(
            f"format={output_format.name} needs a linear matrix, but _Matrix is {source_props.matrix.name}; "
            "use a YUV format, and convert the result with core.resize."
        )
    return ColorProps(output_format, Matrix.RGB, Range.FULL, source_props.siting)
