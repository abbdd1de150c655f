"""Reading the facts about one video stream, image sequence or script output, without changing any."""

import struct
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import av
import vapoursynth as vs
from av.container import InputContainer
from av.stream import Disposition
from av.video import VideoStream
from vstools import Matrix, Primaries

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size, round_down
from vs_svsr.images import open_image
from vs_svsr.layout import Layout
from vs_svsr.media.images import read_image_array
from vs_svsr.media.input.containers import can_timestamps_jump, decode_frames, sample_frames, to_fraction
from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.names import LayoutHint, infer_projection
from vs_svsr.media.input.spatial_tags import read_camera, read_layout_box, read_projection
from vs_svsr.media.margins import Margins
from vs_svsr.media.spatial import Camera, Projection, ProjectionKind
from vs_svsr.plugin.color_props import guess_matrix

DEFAULT_FRAME_RATE = Fraction(24)
STEREO3D_LAYOUTS = {1: Layout.SBS, 2: Layout.TB, 3: Layout.FRAMES, 6: Layout.ROWS}  # by FFmpeg's AVStereo3DType
STEREO3D_2D, STEREO3D_UNSPECIFIED, STEREO3D_INVERTED, STEREO3D_RIGHT_VIEW = 0, 8, 1, 2
HDR_TRANSFERS = 16, 18  # PQ and HLG
UNSPECIFIED = 2  # for a matrix, primaries or a transfer function
SD_PRIMARIES = {480: Primaries.ST170_M, 486: Primaries.ST170_M, 576: Primaries.BT470_BG}  # by frame height
TRANSPARENCY_MESSAGE = "{} has transparent parts, which would be lost; flatten it first."


@dataclass(frozen=True)
class ColorInfo:
    """A pixel format and its color tags, as H.273 codes. What the input leaves untagged is as a player assumes it."""

    format_id: int
    """VapourSynth's."""
    matrix: int = Matrix.RGB
    is_full_range: bool = True
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED

    @property
    def format(self) -> vs.VideoFormat:
        """The pixel format."""
        return vs.core.get_video_format(self.format_id)

    @property
    def is_hdr(self) -> bool:
        """Whether the transfer function is PQ or HLG."""
        return self.transfer in HDR_TRANSFERS


@dataclass(frozen=True)
class VideoInfo:
    """The facts about one source of frames."""

    size: Size
    """As decoded, before `crop`."""
    color: ColorInfo
    frame_rate: Fraction = DEFAULT_FRAME_RATE
    pixel_aspect: Fraction = Fraction(1)
    stream_index: int = 0
    duration: float | None = None
    """In seconds, as the container declares it."""
    can_timestamps_jump: bool = False
    crop: Margins = Margins()  # noqa: RUF009
    """What the container tells players to hide."""
    is_interlaced: bool = False
    is_aspect_from_matroska: bool = False
    """The display size beside a StereoMode gave `pixel_aspect`. Some muxers store the whole frame's there."""
    layout_tag: LayoutHint | None = None
    has_unsupported_packing: bool = False
    is_multiview: bool = False
    is_right_view_first: bool = False
    """For MV-HEVC."""
    quarter_turns: int = 0
    """Counterclockwise, as `display_matrix` specifies."""
    display_matrix: bytes | None = None
    projection: Projection = Projection()  # noqa: RUF009
    camera: Camera = Camera()  # noqa: RUF009


def resolve_projection(video: VideoInfo, files: InputFiles, requested: ProjectionKind | None) -> VideoInfo:
    """Return `video` with the projection that `--projection` gives, or else its tag, or else its name."""
    if requested:
        projection = video.projection if video.projection.kind is requested else Projection.from_kind(requested)
        return replace(video, projection=replace(projection, source="--projection"))
    if video.projection.source:
        return video
    is_sequence = len(files.left) > 1  # its files are numbered, so only their directory's name can count
    path = files.path.parent if is_sequence else files.path
    if kind := infer_projection(path, video.size.height, is_photo=files.is_photo):
        return replace(video, projection=replace(Projection.from_kind(kind), source="its name"))
    return video


def describe_color(
    format: vs.VideoFormat, size: Size, matrix: int, primaries: int, transfer: int, *, is_full_range: bool
) -> ColorInfo:
    """Complete the tags of a frame of `size`. Players guess from the size, which upscaling changes."""
    if format.color_family == vs.RGB:
        return ColorInfo(format.id, Matrix.RGB, True, primaries, transfer)
    if matrix in (Matrix.RGB, UNSPECIFIED) or matrix not in list(Matrix):
        matrix = guess_matrix(size, primaries)
    if primaries == UNSPECIFIED and matrix in (Matrix.BT470_BG, Matrix.ST170_M) and size.width < 1280:
        primaries = SD_PRIMARIES.get(size.height, UNSPECIFIED)
    return ColorInfo(format.id, int(matrix), is_full_range, int(primaries), transfer)


def read_image_info(path: Path) -> VideoInfo:
    """Describe an image, or the first of a sequence. Raise `SvsrError` if it has transparency."""
    with open_image(path) as image:
        if image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema() != (255, 255):
            raise SvsrError(TRANSPARENCY_MESSAGE.format(path))
    planes = read_image_array(path)
    return VideoInfo(Size(planes.shape[2], planes.shape[1]), ColorInfo(vs.RGB24 if planes.itemsize == 1 else vs.RGB48))


def read_clip_info(clip: vs.VideoNode, frame_rate: Fraction) -> VideoInfo:
    """Describe a script's output by its first frame's props."""
    props, size = clip.get_frame(0).props, Size(clip.width, clip.height)
    matrix, primaries, transfer = (props.get(name, UNSPECIFIED) for name in ("_Matrix", "_Primaries", "_Transfer"))
    return VideoInfo(
        size,
        describe_color(clip.format, size, matrix, primaries, transfer, is_full_range=props.get("_Range") == 1),
        frame_rate,
        Fraction(props.get("_SARNum") or 1, props.get("_SARDen") or 1),
        duration=float(len(clip) / frame_rate),
        is_interlaced=bool(props.get("_FieldBased")),
    )


def read_stream_info(path: Path, container: InputContainer, stream: VideoStream) -> VideoInfo:
    """Describe a video stream by its headers and first frame. Raise `SvsrError` if it could not be shown correctly."""
    frame = next(decode_frames(container, stream), None) if stream.cctx else None
    if frame is None:
        raise SvsrError(f"{path} has no frame that can be decoded; check the file.")
    side_data = stream.cctx.coded_side_data
    _check_dolby_vision(path, side_data.get("dovi_conf"))
    _check_opaque(path, stream, frame)

    format = _convert_format(frame)
    size = Size(round_down(frame.width, 1 << format.subsampling_w), round_down(frame.height, 1 << format.subsampling_h))
    top, bottom, left, right = struct.unpack("<4I", side_data.get("frame_cropping", bytes(16)))
    frame_tag = frame.side_data.get("STEREO3D")
    packing, flags, view = struct.unpack_from("=3i", frame_tag or side_data.get("stereo_3d", bytes(12)))
    layout = STEREO3D_LAYOUTS.get(packing)
    pixel_aspect = to_fraction(stream.sample_aspect_ratio)
    bitstream_aspect = to_fraction(stream.cctx.sample_aspect_ratio)
    is_full_range = frame.color_range == 2 or frame.format.name.startswith("yuvj")
    return VideoInfo(
        size,
        describe_color(
            format, size, frame.colorspace, frame.color_primaries, frame.color_trc, is_full_range=is_full_range
        ),
        to_fraction(stream.guessed_rate, DEFAULT_FRAME_RATE),
        pixel_aspect,
        stream.index,
        container.duration / av.time_base if container.duration else None,
        can_timestamps_jump(container),
        Margins(left, right, top, bottom),
        frame.interlaced_frame,
        is_aspect_from_matroska="stereo_mode" in stream.metadata and pixel_aspect != bitstream_aspect,
        layout_tag=LayoutHint(layout, None, bool(flags & STEREO3D_INVERTED))
        if layout
        else read_layout_box(path, stream),
        has_unsupported_packing=not layout and packing not in (STEREO3D_2D, STEREO3D_UNSPECIFIED),
        is_multiview=bool(stream.disposition & Disposition.multilayer),
        is_right_view_first=view == STEREO3D_RIGHT_VIEW,
        quarter_turns=round(frame.rotation / 90) % 4,
        display_matrix=side_data.get("display_matrix"),
        projection=read_projection(path, stream),
        camera=read_camera(stream),
    )


def _convert_format(frame: av.VideoFrame) -> vs.VideoFormat:
    """The planar integer format that holds the frame's samples."""
    format = frame.format
    components = [component for component in format.components if not component.is_alpha]
    bit_depth = min(max(8, *(component.bits for component in components)), 16)
    if format.is_rgb or format.has_palette:
        return vs.core.query_video_format(vs.RGB, vs.INTEGER, bit_depth)
    if len(components) == 1:
        return vs.core.query_video_format(vs.GRAY, vs.INTEGER, bit_depth)
    shifts = (
        (16 // chroma_side).bit_length() - 1 for chroma_side in (format.chroma_width(16), format.chroma_height(16))
    )
    return vs.core.query_video_format(vs.YUV, vs.INTEGER, bit_depth, *shifts)


def _check_dolby_vision(path: Path, configuration: bytes | None) -> None:
    """`configuration` is FFmpeg's AVDOVIDecoderConfigurationRecord."""
    if configuration:
        profile, base_layer_compatibility = configuration[2], configuration[7]
        if not base_layer_compatibility:
            raise SvsrError(
                f"{path} is Dolby Vision profile {profile}, whose colors are wrong without Dolby's metadata; "
                "convert it to HDR10 first, as FFmpeg's libplacebo filter does."
            )


def _check_opaque(path: Path, stream: VideoStream, first_frame: av.VideoFrame) -> None:
    has_alpha_layer = any(name.lower() == "alpha_mode" and value == "1" for name, value in stream.metadata.items())
    if has_alpha_layer and stream.name in ("vp8", "vp9"):  # FFmpeg's own decoders ignore it
        raise SvsrError(TRANSPARENCY_MESSAGE.format(path))
    if any(component.is_alpha for component in first_frame.format.components):
        for frames in sample_frames(path, stream.index, count=16):
            if frames[0].to_ndarray(format="rgba")[..., 3].min() < 255:
                raise SvsrError(TRANSPARENCY_MESSAGE.format(path))
