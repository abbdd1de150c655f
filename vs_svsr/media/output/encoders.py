"""The video encoders and containers. This module imports nothing heavy, so that `svsr --help` is fast."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

MUXERS = {".mkv": "matroska", ".mk3d": "matroska", ".mp4": "mp4", ".m4v": "mp4", ".mov": "mov"}
"""FFmpeg's muxer for each output suffix."""


@dataclass(frozen=True)
class Encoder:
    """An FFmpeg encoder, with its defaults and limits."""

    codec: str
    quality_options: tuple[str, ...] = ()
    """The FFmpeg options that receive `--quality`."""
    default_quality: float | None = None
    default_preset: str | None = None
    max_bit_depth: int = 10
    is_420_only: bool = False
    max_side: int = 8192
    max_pixels: int = 8192 * 4352  # the highest level of H.264, HEVC and AV1 alike
    fixed_options: Mapping[str, str] = field(default_factory=dict)
    library_parameters: Mapping[str, str] | None = None
    """For a library with a parameter string of its own, as `x264-params` is: the parameters that are always set."""
    is_quality_percentage: bool = False
    """`--quality` runs from 1 (worst) to 100 (best), the reverse of a CRF."""

    @property
    def is_hardware(self) -> bool:
        """Whether the encoder runs on a GPU or a media engine."""
        return not self.codec.startswith(("lib", "ffv1"))


# Segments share the first one's headers, so none may depend on its own content or on the one before.
_X264_PARAMETERS = {"stitchable": "1"}
_X265_PARAMETERS = {"log-level": "none", "open-gop": "0"}

ENCODERS = {
    "x264": Encoder("libx264", ("crf",), 16, "medium", max_side=16384, library_parameters=_X264_PARAMETERS),
    "x265": Encoder("libx265", ("crf",), 18, "medium", 12, max_side=16384, library_parameters=_X265_PARAMETERS),
    "av1": Encoder("libsvtav1", ("crf",), 22, "6", is_420_only=True, max_side=16384, library_parameters={}),
    "ffv1": Encoder(
        "ffv1", max_bit_depth=16, max_side=32768, max_pixels=16000**2, fixed_options={"level": "3", "g": "1"}
    ),
    "h264_nvenc": Encoder("h264_nvenc", ("cq",), 18, "p6", max_bit_depth=8, is_420_only=True, max_side=4096),
    "hevc_nvenc": Encoder("hevc_nvenc", ("cq",), 20, "p6", is_420_only=True),
    "av1_nvenc": Encoder("av1_nvenc", ("cq",), 24, "p6", is_420_only=True),
    "hevc_qsv": Encoder("hevc_qsv", ("global_quality",), 20, "slow", is_420_only=True),
    # Constant QP, because AMF's rc=qvbr is reported not to initialize at 10 bits, and its scale is a CRF's reverse.
    "hevc_amf": Encoder("hevc_amf", ("qp_i", "qp_p"), 20, "quality", is_420_only=True, fixed_options={"rc": "cqp"}),
    "hevc_videotoolbox": Encoder(
        "hevc_videotoolbox", ("global_quality",), 70, is_420_only=True, is_quality_percentage=True
    ),
}
MV_HEVC_ENCODER = replace(ENCODERS["x265"], max_bit_depth=8, is_420_only=True)
"""The `x265` command, whose only multiview profile is Multiview Main."""
