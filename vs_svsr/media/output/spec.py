"""Deciding the output's layout, geometry, pixel format and encoder."""

from dataclasses import dataclass
from fractions import Fraction

import vapoursynth as vs

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size, round_down
from vs_svsr.layout import Layout
from vs_svsr.media.input.probe import StereoInput
from vs_svsr.media.margins import Margins
from vs_svsr.media.output.encoders import ENCODERS, MUXERS, MV_HEVC_ENCODER, Encoder
from vs_svsr.media.output.options import OutputOptions, UnpackedLayout
from vs_svsr.media.spatial import Camera, Projection, ProjectionKind
from vs_svsr.plugin.validation import SCALES

DEFAULT_SCALE = 2
MAX_ASPECT_DENOMINATOR = 4096
DEFAULT_BASELINE = 63.0  # millimeters, as between an adult's pupils
DEFAULT_FIELD_OF_VIEW = 65.0  # degrees, as of a phone's main camera
MIN_BASELINE, MAX_BASELINE = 0.001, 4_000_000  # the box stores micrometers in 32 bits
MIN_FIELD_OF_VIEW, MAX_FIELD_OF_VIEW = 1, 360


@dataclass(frozen=True)
class OutputSpec:
    """Everything about the output's frames."""

    layout: Layout | UnpackedLayout
    is_right_first: bool
    scale: int
    content_size: Size
    """The size to which each upscaled eye is resized."""
    eye_size: Size
    """`content_size` with any black padding."""
    eye_aspect: Fraction
    """The pixel aspect ratio of one eye, which Matroska stores."""
    frame_aspect: Fraction
    """The pixel aspect ratio of the packed frame, which the bitstream and MP4 store."""
    format_id: int
    frame_rate: Fraction
    """Nominal, for rate control and the headers. The muxer writes each frame's own time."""
    encoder_name: str | None
    """None for a photo."""
    options: OutputOptions
    projection: Projection = Projection()  # noqa: RUF009
    camera: Camera | None = None
    """Set if, and only if, the layout is MV-HEVC."""

    @property
    def packing(self) -> Layout:
        """The layout of the clip that is given to the encoder, which separates unpacked eyes again."""
        return self.layout if isinstance(self.layout, Layout) else Layout.SBS

    @property
    def frame_size(self) -> Size:
        """The size of one encoded frame."""
        return self.layout.get_frame_size(self.eye_size) if isinstance(self.layout, Layout) else self.eye_size

    @property
    def format(self) -> vs.VideoFormat:
        """The pixel format."""
        return vs.core.get_video_format(self.format_id)

    @property
    def encoder(self) -> Encoder:
        """The video encoder. A photo has none."""
        assert self.encoder_name
        return MV_HEVC_ENCODER if self.layout is UnpackedLayout.MV_HEVC else ENCODERS[self.encoder_name]

    @property
    def padding(self) -> Margins:
        """The black borders of each eye, on the chroma grid."""
        width, height = (outer - inner for outer, inner in zip(self.eye_size, self.content_size, strict=True))
        left, top = round_down(width // 2, 2), round_down(height // 2, 2)
        return Margins(left, width - left, top, height - top)


def specify_output(stereo: StereoInput, input_size: Size, options: OutputOptions, suffix: str) -> OutputSpec:
    """Decide the output for eyes of `input_size`, after cropping, in a file whose lower-case suffix is `suffix`."""
    layout = options.layout or _choose_layout(stereo)
    if stereo.files.is_photo and layout is Layout.FRAMES:
        raise SvsrError("one image cannot hold alternating frames; choose another --layout.")
    packing = layout if isinstance(layout, Layout) else Layout.FRAMES  # like it, unpacked eyes fill a frame each
    encoder_name: str | None
    _check_multiview_options(options, suffix)
    if layout is UnpackedLayout.MV_HEVC:
        encoder_name, format = "x265", vs.core.get_video_format(vs.YUV420P8)
    else:
        default_encoder = "x265" if stereo.video.color.is_hdr else "x264"
        encoder_name = None if stereo.files.is_photo else options.encoder or default_encoder
        format = _choose_format(stereo.video.color.format, encoder_name, options.depth, packing)
    display_aspect = stereo.eye_aspect * Fraction(*input_size)

    if options.size:
        eye_size = _divide_size(options.size, packing, format)
        # Padding would move an equirectangular image's horizon, so such an image is stretched.
        is_fitted = not stereo.video.projection.is_spherical
        content_size = _fit_size(display_aspect / packing.stretch, eye_size) if is_fitted else eye_size
        eye_aspect = packing.stretch if is_fitted else display_aspect / Fraction(*eye_size)
        required_scale = max(content_size.width / input_size.width, content_size.height / input_size.height)
        scale = options.scale or next((scale for scale in SCALES if scale >= required_scale), SCALES[-1])
    else:
        scale = options.scale or DEFAULT_SCALE
        exact_size = _rescale_for_layout(input_size.scale_by(scale), stereo.layout, packing)
        eye_aspect = display_aspect / Fraction(*exact_size)
        content_size = eye_size = _round_to_chroma(exact_size, format)

    eye_aspect = eye_aspect.limit_denominator(MAX_ASPECT_DENOMINATOR)
    input_tags_eye = stereo.layout and stereo.layout.is_squeezed and stereo.eye_aspect == stereo.video.pixel_aspect
    keeps_eye_tag = input_tags_eye and not stereo.video.is_aspect_from_matroska and not options.size
    width_factor = input_size.width / stereo.eye_size.width * eye_size.width / content_size.width
    return OutputSpec(
        layout,
        _is_right_first(stereo, options, suffix),
        scale,
        content_size,
        eye_size,
        eye_aspect,
        eye_aspect if keeps_eye_tag else eye_aspect / packing.stretch,
        format.id,
        stereo.pair_rate * (2 if layout is Layout.FRAMES else 1),
        encoder_name,
        options,
        stereo.video.projection,
        _choose_camera(stereo, options, width_factor) if layout is UnpackedLayout.MV_HEVC else None,
    )


def _check_multiview_options(options: OutputOptions, suffix: str) -> None:
    if options.layout is not UnpackedLayout.MV_HEVC:
        if options.baseline or options.field_of_view:
            raise SvsrError("--baseline and --fov are stored only in MV-HEVC; add --layout mv-hevc, or remove them.")
        return
    if suffix not in MUXERS:
        raise SvsrError("--layout mv-hevc is for video, and the input is a photo; choose another --layout.")
    if MUXERS[suffix] == "matroska":
        raise SvsrError(f"{suffix} cannot hold --layout mv-hevc; write .mov or .mp4.")
    if options.encoder not in (None, "x265"):
        raise SvsrError(f"--encoder {options.encoder} cannot write --layout mv-hevc; remove it, or give x265.")
    if options.depth and options.depth > MV_HEVC_ENCODER.max_bit_depth:
        raise SvsrError(
            f"--depth {options.depth} is more than the {MV_HEVC_ENCODER.max_bit_depth} bits of x265's MV-HEVC; "
            "remove it, or use --layout sbs."
        )
    if options.baseline and not MIN_BASELINE <= options.baseline <= MAX_BASELINE:
        raise SvsrError(f"--baseline {options.baseline:g} is out of range; give {MIN_BASELINE} to {MAX_BASELINE} mm.")
    if options.field_of_view and not MIN_FIELD_OF_VIEW <= options.field_of_view <= MAX_FIELD_OF_VIEW:
        raise SvsrError(
            f"--fov {options.field_of_view:g} is out of range; give {MIN_FIELD_OF_VIEW} to {MAX_FIELD_OF_VIEW} degrees."
        )


def _choose_camera(stereo: StereoInput, options: OutputOptions, width_factor: float) -> Camera:
    """Take each value from its flag, the tag or a default. Cropping and padding scale an eye's width by the factor."""
    tagged, projection = stereo.video.camera, stereo.video.projection
    baseline = options.baseline or tagged.baseline or DEFAULT_BASELINE
    if projection.is_spherical:
        is_full_sphere = projection.kind in (ProjectionKind.FULL_SPHERE, ProjectionKind.CUBE_MAP)
        return Camera(baseline, options.field_of_view or (360 if is_full_sphere else 180), tagged.disparity_adjustment)
    angle = options.field_of_view or tagged.field_of_view or DEFAULT_FIELD_OF_VIEW
    return Camera(baseline, angle, tagged.disparity_adjustment).scale_width(width_factor)


def _choose_layout(stereo: StereoInput) -> Layout:
    if stereo.layout is None:
        return Layout.SBS
    if stereo.files.is_photo:  # an image has no pixel aspect ratio, so its eyes are written at full size
        return stereo.layout.arrangement
    if stereo.layout is Layout.ROWS and stereo.video.color.format.subsampling_h:
        return Layout.HALF_TB  # in progressive 4:2:0, alternating rows would share their chroma
    return stereo.layout


def _is_right_first(stereo: StereoInput, options: OutputOptions, suffix: str) -> bool:
    """Among video tags, only Matroska's can state that the right eye is first."""
    if stereo.files.is_photo:
        return suffix in (".jps", ".pns") and options.layout is not UnpackedLayout.FILES
    return MUXERS[suffix] == "matroska" and stereo.is_right_first and bool(stereo.layout) and not options.layout


def _choose_format(
    source: vs.VideoFormat, encoder_name: str | None, depth: int | None, packing: Layout
) -> vs.VideoFormat:
    """The source's bit depth and subsampling, as far as the encoder and the layout allow."""
    bit_depth = depth or min(source.bits_per_sample, 16)
    if encoder_name is None:
        return vs.core.get_video_format(vs.RGB24 if bit_depth == 8 else vs.RGB48)
    encoder = ENCODERS[encoder_name]
    if depth and depth > encoder.max_bit_depth:
        raise SvsrError(
            f"--depth {depth} is more than {encoder_name}'s {encoder.max_bit_depth} bits; "
            "lower it, or use --encoder ffv1."
        )
    bit_depth = min(next(step for step in (8, 10, 12, 16) if step >= bit_depth), encoder.max_bit_depth)
    if source.color_family == vs.RGB and encoder_name == "ffv1":
        return vs.core.query_video_format(vs.RGB, vs.INTEGER, bit_depth)
    if packing is Layout.ROWS:
        if encoder.is_420_only:
            raise SvsrError(f"{encoder_name} takes only 4:2:0, which alternating rows cannot be; use x264 or x265.")
        shifts = 0, 0
    elif source.color_family != vs.YUV or encoder.is_420_only:
        shifts = 1, 1
    else:
        shifts = min(source.subsampling_w, 1), min(source.subsampling_h, source.subsampling_w, 1)
    return vs.core.query_video_format(vs.YUV, vs.INTEGER, bit_depth, *shifts)


def _rescale_for_layout(size: Size, input_layout: Layout | None, output_layout: Layout) -> Size:
    """Undo the input's squeeze, and apply the output's."""
    before, after = (
        layout.eye_grid if layout and layout.is_squeezed else Size(1, 1) for layout in (input_layout, output_layout)
    )
    return Size(*(max(round(side * old / new), 1) for side, old, new in zip(size, before, after, strict=True)))


def _round_to_chroma(size: Size, format: vs.VideoFormat) -> Size:
    multiples = 1 << format.subsampling_w, 1 << format.subsampling_h
    return Size(*(max(round_down(side, multiple), multiple) for side, multiple in zip(size, multiples, strict=True)))


def _divide_size(frame_size: Size, packing: Layout, format: vs.VideoFormat) -> Size:
    """Return one eye's share of `frame_size`."""
    eye_size = packing.get_eye_size(frame_size)
    if packing.get_frame_size(_round_to_chroma(eye_size, format)) != frame_size:
        multiples = packing.get_frame_size(Size(1 << format.subsampling_w, 1 << format.subsampling_h))
        raise SvsrError(
            f"--size {frame_size} does not divide into two eyes in {format.name}; "
            f"make the width a multiple of {multiples.width}, and the height a multiple of {multiples.height}."
        )
    return eye_size


def _fit_size(shape: Fraction, limit: Size) -> Size:
    """Return the largest size within `limit` whose width over height is `shape`, with an even amount of padding."""
    ideal = min(float(limit.height * shape), limit.width), min(float(limit.width / shape), limit.height)
    sides = (outer - 2 * round((outer - inner) / 2) for outer, inner in zip(limit, ideal, strict=True))
    return Size(*(max(side, min(outer, 2)) for side, outer in zip(sides, limit, strict=True)))
