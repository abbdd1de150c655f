"""Encoding frames as a segment: a Matroska file of video alone, whose timestamps count frames."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import av
import av.logging
import numpy as np
import vapoursynth as vs
from av.container import OutputContainer
from av.video import VideoStream

from vs_svsr.errors import SvsrError
from vs_svsr.layout import Layout
from vs_svsr.media.bitstream import FRAME_PACKING_TYPES
from vs_svsr.media.output import mv_hevc
from vs_svsr.media.output.options import UnpackedLayout
from vs_svsr.media.output.spec import OutputSpec

STEREO_MODES = {  # Matroska's, with the left eye first and with the right eye first
    Layout.SBS: ("left_right", "right_left"),
    Layout.TB: ("top_bottom", "bottom_top"),
    Layout.ROWS: ("row_interleaved_lr", "row_interleaved_rl"),
    Layout.FRAMES: ("block_lr", "block_rl"),
    Layout.ANAGLYPH: ("anaglyph_cyan_red", "anaglyph_cyan_red"),
}
HDR_PARAMETER_NAMES = {
    "libx264": ("mastering-display", "cll"),
    "libx265": ("master-display", "max-cll"),
    "libsvtav1": ("mastering-display", "content-light"),
}
FORWARDED_OPTIONS = {"g", "bf", "b", "maxrate", "bufsize", "threads"}  # the generic options that FFmpeg gives a library
REJECTED_PARAMETER = re.compile(r"Error parsing option|Unknown option|Invalid value")  # FFmpeg only warns of these


def get_stereo_mode(spec: OutputSpec) -> str | None:
    """Return Matroska's StereoMode for the output, or None if each eye has a stream of its own."""
    if not isinstance(spec.layout, Layout):
        return None
    left_first, right_first = STEREO_MODES[spec.layout.arrangement]
    return right_first if spec.is_right_first else left_first


def get_frame_packing_type(spec: OutputSpec) -> int | None:
    """Return the type of the frame-packing SEI that the segments carry, if they carry one."""
    if spec.encoder_name == "x264" and isinstance(spec.layout, Layout) and not spec.is_right_first:
        return FRAME_PACKING_TYPES.get(spec.layout.arrangement)
    return None


def set_pixel_aspect(stream: VideoStream, aspect: Fraction) -> None:
    """Set the pixel aspect ratio of both the codec and the stream, which FFmpeg requires to agree."""
    stream.cctx.sample_aspect_ratio = aspect
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # it announces the behavior needed here
        stream.sample_aspect_ratio = aspect


def build_codec_options(spec: OutputSpec, props: Mapping[str, Any]) -> dict[str, str]:
    """Return FFmpeg's options for the encoder, or x265's own for MV-HEVC. `props` give the HDR10 metadata."""
    encoder, requested = spec.encoder, spec.options
    options = dict(encoder.fixed_options)
    for name in encoder.quality_options:
        options[name] = f"{encoder.default_quality if requested.quality is None else requested.quality:.10g}"
    if preset := requested.preset or encoder.default_preset:
        options["preset"] = preset
    if spec.layout is UnpackedLayout.MV_HEVC:
        return options | _build_hdr_parameters(encoder.codec, props) | mv_hevc.list_requested_options(spec)
    if encoder.library_parameters is None:
        return options | dict(requested.encoder_options)

    parameters = dict(encoder.library_parameters)
    if packing_type := get_frame_packing_type(spec):
        parameters["frame-packing"] = str(packing_type)
    parameters |= _build_hdr_parameters(encoder.codec, props)
    parameters_option = f"{encoder.codec.removeprefix('lib')}-params"
    private_options, _ = _list_option_names(encoder.codec)
    parameter_strings = []
    for name, value in requested.encoder_options:
        if name == parameters_option:
            parameter_strings.append(value)
        elif name in private_options | FORWARDED_OPTIONS:
            options[name] = value
        else:
            parameters[name] = re.sub(r"[\\:']", r"\\\g<0>", value)
    if entries := [*(f"{name}={value}" for name, value in parameters.items()), *parameter_strings]:
        options[parameters_option] = ":".join(entries)
    return options


@cache
def _list_option_names(codec: str) -> tuple[set[str], set[str]]:
    """The encoder's own FFmpeg options, and those that all encoders have."""
    supported = av.CodecContext.create(codec, "w").supported_options
    return {option.name for option in supported.private}, {option.name for option in supported.generic}


def _build_hdr_parameters(codec: str, props: Mapping[str, Any]) -> dict[str, str]:
    """SMPTE ST 2086 and the content light level, as each library spells them."""

    def format_pair(first: float, second: float, scale: int) -> str:
        if codec == "libsvtav1":
            return f"({first:.4f},{second:.4f})"
        return f"({round(first * scale)},{round(second * scale)})"

    display_name, light_name = HDR_PARAMETER_NAMES[codec]
    parameters = {}
    display = {name.removeprefix("MasteringDisplay"): value for name, value in props.items()}
    if "PrimariesX" in display and "MaxLuminance" in display:
        primaries = zip(display["PrimariesX"], display["PrimariesY"], strict=True)
        red, green, blue = (format_pair(x, y, 50_000) for x, y in primaries)
        white = format_pair(display["WhitePointX"], display["WhitePointY"], 50_000)
        luminance = format_pair(display["MaxLuminance"], display["MinLuminance"], 10_000)
        parameters[display_name] = f"G{green}B{blue}R{red}WP{white}L{luminance}"
    if "ContentLightLevelMax" in props:
        parameters[light_name] = f"{props['ContentLightLevelMax']},{props.get('ContentLightLevelAverage', 0)}"
    return parameters


def _get_pixel_format_name(format: vs.VideoFormat) -> str:
    depth = "" if format.bits_per_sample == 8 else f"{format.bits_per_sample}le"
    if format.color_family == vs.RGB:
        return f"gbrp{depth}"
    return f"yuv{('444', '422', '420')[format.subsampling_w + format.subsampling_h]}p{depth}"


def _convert_frame(frame: vs.VideoFrame, part_index: int, part_count: int) -> av.VideoFrame:
    """Copy one of `part_count` equal parts, side by side, of a VapourSynth frame into an FFmpeg frame."""
    converted = av.VideoFrame(frame.width // part_count, frame.height, _get_pixel_format_name(frame.format))
    plane_order = (1, 2, 0) if frame.format.color_family == vs.RGB else (0, 1, 2)
    for plane, index in zip(converted.planes, plane_order, strict=True):
        samples = np.hsplit(np.asarray(frame[index]), part_count)[part_index]
        rows = np.frombuffer(plane, samples.dtype).reshape(-1, plane.line_size // samples.itemsize)
        rows[: len(samples), : samples.shape[1]] = samples
    return converted


def _add_stream(container: OutputContainer, spec: OutputSpec, props: Mapping[str, Any]) -> VideoStream:
    stream = container.add_stream(spec.encoder.codec, spec.frame_rate, build_codec_options(spec, props))
    assert isinstance(stream, VideoStream)
    context = stream.cctx
    context.width, context.height = spec.frame_size
    context.pix_fmt = _get_pixel_format_name(spec.format)
    if spec.encoder.is_hardware:  # it takes interleaved chroma
        context.pix_fmt = "nv12" if spec.format.bits_per_sample == 8 else "p010le"
    context.thread_type = "AUTO"
    context.colorspace = props.get("_Matrix", 2)
    context.color_primaries = props.get("_Primaries", 2)
    context.color_trc = props.get("_Transfer", 2)
    context.color_range = props.get("_Range", 0) + 1
    context.chroma_sample_location = props.get("_ChromaLocation", -1) + 1
    if stereo_mode := get_stereo_mode(spec):
        stream.metadata["stereo_mode"] = stereo_mode
    set_pixel_aspect(stream, spec.frame_aspect)
    return stream


def write_segment(
    path: Path, spec: OutputSpec, frames: Iterable[vs.VideoFrame], on_frame: Callable[[], None] = lambda: None
) -> None:
    """Encode `frames`, which are in the layout `spec.packing`: as one stream, or as one for each eye's file."""
    os.environ.setdefault("SVT_LOG", "0")  # or SVT-AV1 prints a banner for each segment
    frames = iter(frames)
    first_frame = next(frames)
    props, frames = dict(first_frame.props), chain([first_frame], frames)
    if spec.layout is UnpackedLayout.MV_HEVC:
        mv_hevc.write_segment(path, spec, build_codec_options(spec, props), props, frames, on_frame)
        return
    with av.open(path, "w", "matroska") as container:
        stream_count = 1 if isinstance(spec.layout, Layout) else 2
        streams = [_add_stream(container, spec, props) for _ in range(stream_count)]
        for n, frame in enumerate(frames):
            for index, stream in enumerate(streams):
                converted = _convert_frame(frame, index, stream_count)
                converted.pts, converted.time_base = n, 1 / spec.frame_rate
                converted.colorspace, converted.color_range = stream.cctx.colorspace, stream.cctx.color_range
                container.mux(stream.encode(converted))
            on_frame()
        for stream in streams:
            container.mux(stream.encode())


def write_trial_segment(path: Path, spec: OutputSpec) -> None:
    """Encode one black frame. Raise `SvsrError` for whatever the encoder would reject or ignore after hours of work."""
    name, encoder, requested = spec.encoder_name, spec.encoder, spec.options
    if max(spec.frame_size) > encoder.max_side or spec.frame_size.pixel_count > encoder.max_pixels:
        raise SvsrError(f"{name} cannot encode {spec.frame_size}; lower --scale, or give --size or a half --layout.")
    if encoder.is_quality_percentage and requested.quality is not None and not 1 <= requested.quality <= 100:
        raise SvsrError(f"--quality {requested.quality:g} is out of range for {name}; give 1 (worst) to 100 (best).")

    blank = vs.core.std.BlankClip(None, *spec.packing.get_frame_size(spec.eye_size), spec.format_id, length=1)
    if spec.layout is UnpackedLayout.MV_HEVC:  # the command reports its own errors
        write_segment(path, spec, blank.frames())
        return
    if encoder.codec not in av.codecs_available:
        raise SvsrError(f"{name} is not available on this platform; choose an --encoder that `svsr doctor` lists.")
    private_options, generic_options = _list_option_names(encoder.codec)
    if unknown := build_codec_options(spec, {}).keys() - private_options - generic_options:
        raise SvsrError(f"{name} has no option {min(unknown)!r}; see `ffmpeg -h encoder={encoder.codec}`.")

    previous_level = av.logging.get_level()
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as log:
            write_segment(path, spec, blank.frames())
    except (av.FFmpegError, ValueError) as error:
        raise SvsrError(
            f"{name} cannot encode {spec.frame_size} here with these settings; "
            "check --size, --preset, --quality and --encoder-option, or choose another --encoder."
        ) from error
    finally:
        av.logging.set_level(previous_level)
    for _, _, message in log:
        if REJECTED_PARAMETER.search(message):
            raise SvsrError(f"{name} rejects an --encoder-option ({message.strip(' .\n')}); correct or remove it.")
