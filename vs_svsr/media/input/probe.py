"""Deciding how an input holds its two eyes: by the user's options, then its tags, its name, and its frames."""

from dataclasses import dataclass, replace
from enum import Enum
from fractions import Fraction
from pathlib import Path
from typing import cast

from av.container import InputContainer
from av.video import VideoStream

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.images import open_image, read_image
from vs_svsr.layout import MIN_SQUEEZED_ASPECT, SEPARABLE_LAYOUTS, Axis, Layout
from vs_svsr.media.input import containers, mvc
from vs_svsr.media.input.analysis import has_field_sequential_eyes
from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.names import LayoutHint, parse_layout_hints
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.input.script import evaluate_script
from vs_svsr.media.input.video_info import (
    VideoInfo,
    read_clip_info,
    read_image_info,
    read_stream_info,
    resolve_projection,
)

MAX_SCREEN_ASPECT, MIN_SCREEN_ASPECT = 2.45, 1.25
MAX_RATE_MISMATCH = Fraction(1, 2000)  # half the difference between 24 and 24000/1001


class Storage(Enum):
    """Where the two views are stored. The values are for messages."""

    PACKED = "packed"
    FILES = "two files"
    STREAMS = "two video streams"
    MV_HEVC = "MV-HEVC"
    MVC = "H.264 MVC"
    MPO = "MPO"
    OUTPUTS = "two script outputs"


@dataclass(frozen=True)
class StereoInput:
    """A probed input."""

    files: InputFiles
    views: tuple[VideoInfo, ...]
    """One for packed eyes, and otherwise one for each eye, in the order of storage."""
    storage: Storage
    layout: Layout | None = None
    """Set if, and only if, `storage` is PACKED."""
    layout_source: str = ""
    """What decided `layout`, for the plan."""
    is_right_first: bool = False
    overrides: InputOverrides = InputOverrides()  # noqa: RUF009
    mvc_video: mvc.MvcVideo | None = None
    """Set if, and only if, `storage` is MVC."""

    @property
    def video(self) -> VideoInfo:
        """The first view, to whose format and color the other is converted."""
        return self.views[0]

    @property
    def frame_size(self) -> Size:
        """The size of a frame as a player shows it, but for the rotation of packed eyes, which stays a tag."""
        return get_display_size(self.video, is_rotated=self.layout is None)

    @property
    def eye_size(self) -> Size:
        """The stored size of one eye."""
        return self.layout.get_eye_size(self.frame_size) if self.layout else self.frame_size

    @property
    def eye_aspect(self) -> Fraction:
        """The pixel aspect ratio of one eye."""
        aspect = self.video.pixel_aspect
        if self.layout is None:
            return 1 / aspect if self.video.quarter_turns % 2 else aspect
        if self.video.is_aspect_from_matroska and not self.layout.is_squeezed and _is_stretched(aspect, self.layout):
            return aspect / Fraction(*self.layout.eye_grid)  # the display size was the whole frame's
        return self.layout.get_eye_aspect(aspect)

    @property
    def frame_rate(self) -> Fraction:
        """The nominal rate of the stored frames."""
        return self.overrides.frame_rate or self.video.frame_rate

    @property
    def can_deinterlace(self) -> bool:
        """Whether a frame that is tagged as interlaced is treated so."""
        return not (self.files.is_images or self.overrides.progressive or self.layout is Layout.ROWS)

    @property
    def is_field_rate(self) -> bool:
        """Whether each field becomes a frame."""
        is_requested = self.overrides.deinterlace == "field" and self.layout is not Layout.FRAMES
        return is_requested and self.can_deinterlace and self.video.is_interlaced

    @property
    def pair_rate(self) -> Fraction:
        """The nominal number of stereo pairs a second."""
        if self.layout is Layout.FRAMES:
            return self.frame_rate / 2
        return self.frame_rate * 2 if self.is_field_rate else self.frame_rate


class UnknownLayoutError(SvsrError):
    """Nothing gives the layout of a packed input, or its name gives several."""

    def __init__(self, path: Path, video: VideoInfo, problem: str) -> None:
        choices = ", ".join(SEPARABLE_LAYOUTS)
        hint = " (rows, if each field is one eye)" if video.is_interlaced else ""
        super().__init__(
            f"{path} {problem}; give --layout-in as one of {choices}{hint}, or its other eye with --right."
        )
        self.size = video.size


def get_display_size(video: VideoInfo, *, is_rotated: bool) -> Size:
    """Return the size after the container's cropping and, if `is_rotated`, its rotation."""
    size = video.crop.crop(video.size)
    return Size(size.height, size.width) if is_rotated and video.quarter_turns % 2 else size


def probe_input(files: InputFiles, overrides: InputOverrides) -> StereoInput:
    """Read the input's headers and decide how it holds its eyes. Raise `SvsrError` if it cannot be upscaled."""
    stereo = _probe_file(files, overrides, is_one_eye=bool(files.right))
    stereo = replace(stereo, views=(resolve_projection(stereo.video, files, overrides.projection), *stereo.views[1:]))
    if files.right:
        right = _probe_file(InputFiles(files.right), overrides, is_one_eye=True)
        stereo = StereoInput(files, (stereo.video, right.video), Storage.FILES)
        _check_matching_files(stereo, overrides)
    elif overrides.layout:
        # A tag still gives the order of packed eyes.
        tag = stereo.video.layout_tag
        stereo = StereoInput(files, stereo.views[:1], Storage.PACKED, overrides.layout, "--layout-in")
        stereo = replace(stereo, is_right_first=tag.is_right_first if tag else False)
    elif stereo.storage is Storage.PACKED:
        stereo = _infer_layout(stereo)
    return replace(stereo, is_right_first=stereo.is_right_first != overrides.swap, overrides=overrides)


def _probe_file(files: InputFiles, overrides: InputOverrides, *, is_one_eye: bool) -> StereoInput:
    """Probe the left file alone. A packed input's layout is not yet decided."""
    if files.is_images:
        return _probe_image(files)
    if files.is_script:
        clips = evaluate_script(files.path).clips
        if not (frame_rate := overrides.frame_rate or clips[0].fps):
            raise SvsrError(f"{files.path} has a variable frame rate; give --fps, or call std.AssumeFPS in it.")
        views = tuple(read_clip_info(clip, frame_rate) for clip in clips)
        return StereoInput(files, views, Storage.PACKED if len(views) == 1 else Storage.OUTPUTS)
    is_described = is_one_eye or overrides.layout is not None
    mvc_video = mvc.find_mvc_video(files.path, allow_base_view=is_described)
    if mvc_video and is_described:
        raise SvsrError(f"{files.path} is H.264 MVC, which holds both eyes; give it without --right or --layout-in.")
    with containers.open_container(files.path) as container:
        if mvc_video:
            return _probe_mvc(files, container, mvc_video)
        return _probe_video(files, container, is_described=is_described)


def _probe_mvc(files: InputFiles, container: InputContainer, mvc_video: mvc.MvcVideo) -> StereoInput:
    mvc.get_source_filter(files.path)
    containers.check_not_truncated(files.path, container)
    video = read_stream_info(files.path, container, cast(VideoStream, container.streams[mvc_video.streams.base_index]))
    if mvc_video.is_raw:
        video = replace(video, duration=None)  # FFmpeg may guess one from the base view's maximum bit rate
    is_right_first = video.layout_tag is not None and video.layout_tag.is_right_first
    return StereoInput(files, (video, video), Storage.MVC, is_right_first=is_right_first, mvc_video=mvc_video)


def _probe_image(files: InputFiles) -> StereoInput:
    video, suffix = read_image_info(files.path), files.path.suffix.lower()
    with open_image(files.path) as image:
        # Cameras also use MPO for a photo and its preview.
        kinds = [entry["Attribute"]["MPType"] for entry in getattr(image, "mpinfo", {}).get(0xB002, [])]
    if (
        len(kinds) > 1
        and ("Disparity" in kinds[1] or suffix == ".mpo")
        and read_image(files.path, 1).size == video.size
    ):
        return StereoInput(files, (video, video), Storage.MPO)
    if suffix in (".jps", ".pns"):
        video = replace(video, layout_tag=LayoutHint(Layout.SBS, is_squeezed=False, is_right_first=True))
    return StereoInput(files, (video,), Storage.PACKED)


def _probe_video(files: InputFiles, container: InputContainer, *, is_described: bool) -> StereoInput:
    """With `is_described`, the user's options say how the file holds its eyes."""
    path = files.path
    stream, *other_streams = containers.list_video_streams(path, container)
    containers.check_not_truncated(path, container)
    video = read_stream_info(path, container, stream)
    if stream.metadata.get("stereo_mode", "").startswith("anaglyph"):
        raise SvsrError(f"{path} is an anaglyph, whose eyes cannot be separated; use the original.")
    if is_described:
        return StereoInput(files, (video,), Storage.PACKED)
    if video.has_unsupported_packing:
        raise SvsrError(f"{path} is packed as columns or a checkerboard; repack it with FFmpeg's stereo3d filter.")
    if video.is_multiview:
        return StereoInput(files, (video, video), Storage.MV_HEVC, is_right_first=video.is_right_view_first)
    if stream.metadata.get("stereo_mode", "").startswith("block") and _may_be_mvc_base_view(path, stream):
        raise SvsrError(mvc.BASE_VIEW_MESSAGE.format(path) + ", or pass --layout-in frames if its frames do alternate.")
    if other_streams and not (video.layout_tag or parse_layout_hints(path.stem)):
        second = other_streams[0]
        if second.cctx and (second.cctx.width, second.cctx.height) == (stream.cctx.width, stream.cctx.height):
            with containers.open_container(path) as second_reader:  # the first has read past this stream's start
                second_video = read_stream_info(
                    path, second_reader, cast(VideoStream, second_reader.streams[second.index])
                )
            return StereoInput(files, (video, second_video), Storage.STREAMS)
    return StereoInput(files, (video,), Storage.PACKED)


def _may_be_mvc_base_view(path: Path, stream: VideoStream) -> bool:
    """MakeMKV tags MVC as alternating frames. x264 records real alternation in its options string."""
    if stream.name != "h264":
        return False
    [frame] = next(containers.sample_frames(path, stream.index, count=1))
    return b"frame-packing=5" not in bytes(frame.side_data.get("SEI_UNREGISTERED") or b"")


def _check_matching_files(stereo: StereoInput, overrides: InputOverrides) -> None:
    files, (left, right) = stereo.files, stereo.views
    names = f"{files.path} and {files.right[0]}"
    if len(files.left) != len(files.right):
        counts = f"{len(files.left)} left files and {len(files.right)} right ones"
        raise SvsrError(f"{files.path.parent} and its other eye have {counts}; make them match.")
    unmatched = {path.name.lower() for path in files.left} - {path.name.lower() for path in files.right}
    if 0 < len(unmatched) < len(files.left):
        raise SvsrError(f"{files.right[0].parent} has no frame {min(unmatched)}; give both eyes the same frames.")
    left_size, right_size = (get_display_size(view, is_rotated=True) for view in stereo.views)
    if left_size != right_size:
        raise SvsrError(f"{names} are {left_size} and {right_size}; crop or resize one eye to match.")
    if abs(left.frame_rate / right.frame_rate - 1) > MAX_RATE_MISMATCH and not overrides.frame_rate:
        rates = f"{float(left.frame_rate):.5g} and {float(right.frame_rate):.5g} frames a second"
        raise SvsrError(f"{names} have {rates}; convert one, as with `ffmpeg -vf fps={left.frame_rate}`.")
    if left.color.is_hdr != right.color.is_hdr:
        raise SvsrError(f"only one of {names} is HDR; convert one eye to the other's transfer function.")


def _infer_layout(stereo: StereoInput) -> StereoInput:
    path, video, tag = stereo.files.path, stereo.video, stereo.video.layout_tag
    hints = parse_layout_hints(path.stem)
    if not hints and len(stereo.files.left) > 1:
        hints = parse_layout_hints(path.parent.name)
    if tag:
        hints = [hint for hint in hints if hint.arrangement is tag.arrangement and tag.is_squeezed is None]
    if len(hints) > 1:
        raise UnknownLayoutError(path, video, "has a name that gives more than one stereo layout")

    if tag:
        hint = replace(tag, is_squeezed=hints[0].is_squeezed) if hints else tag
        source = "its tag"
    elif hints:
        hint, source = hints[0], "its name"
    elif video.duration and not stereo.files.is_script and has_field_sequential_eyes(path, video.stream_index):
        hint, source = LayoutHint(Layout.ROWS), "its fields"
    else:
        raise UnknownLayoutError(path, video, "has no tag or name that gives its stereo layout")

    layout = hint.arrangement
    if layout in (Layout.SBS, Layout.TB):
        is_squeezed = hint.is_squeezed
        if is_squeezed is None:
            is_squeezed = _infer_squeezed(stereo, layout)
            source += " and shape"
        layout = Layout(f"half-{layout}") if is_squeezed else layout
    return replace(stereo, layout=layout, layout_source=source, is_right_first=hint.is_right_first)


def _is_stretched(pixel_aspect: Fraction, layout: Layout) -> bool:
    """Whether `pixel_aspect` is that of an eye squeezed along the layout's axis."""
    if layout.axis is Axis.HORIZONTAL:
        return pixel_aspect >= MIN_SQUEEZED_ASPECT
    return layout.axis is Axis.VERTICAL and 1 / pixel_aspect >= MIN_SQUEEZED_ASPECT


def _infer_squeezed(stereo: StereoInput, arrangement: Layout) -> bool:
    """Decide by the pixel aspect ratio, or else by which reading gives each eye the shape of a screen."""
    video, size = stereo.video, stereo.video.crop.crop(stereo.video.size)
    is_stretched = _is_stretched(video.pixel_aspect, arrangement)
    if is_stretched and not video.is_aspect_from_matroska:
        return True
    if video.projection.is_spherical or stereo.files.is_photo:
        return False
    shape = video.pixel_aspect * size.width / size.height
    if is_stretched:
        shape /= Fraction(*arrangement.eye_grid)
    elif arrangement is Layout.SBS and shape == 2:  # two squares are VR180
        return False
    return shape < MAX_SCREEN_ASPECT if arrangement is Layout.SBS else shape > MIN_SCREEN_ASPECT
