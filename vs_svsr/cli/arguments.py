"""Arguments that more than one subcommand takes."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Collection
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.jobs.options import JobOptions, NetworkOptions, StreamOptions
from vs_svsr.layout import SEPARABLE_LAYOUTS, Layout
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.input.time_range import TimeRange, parse_time
from vs_svsr.media.margins import Margins
from vs_svsr.media.output.encoders import ENCODERS
from vs_svsr.media.output.options import OutputOptions, UnpackedLayout
from vs_svsr.media.spatial import SELECTABLE_PROJECTIONS, ProjectionKind
from vs_svsr.plugin.validation import SCALES

FILTER_NAMES = {"transsvsr": "TransSVSR", "swinipassr": "SwiniPASSR"}
OUTPUT_LAYOUTS: dict[str, Layout | UnpackedLayout] = {layout.value: layout for layout in [*Layout, *UnpackedLayout]}


def make_positive_parser[T: (int, float, Fraction)](number_type: type[T]) -> Callable[[str], T]:
    """Return an argparse type that accepts a finite, positive `number_type`."""

    def parse_positive(text: str) -> T:
        with suppress(ValueError, ZeroDivisionError):
            if 0 < (value := number_type(text)) < math.inf:
                return value
        raise ArgumentTypeError(
            f"{text!r} is not a positive {'integer' if number_type.__name__ == 'int' else 'number'}"
        )

    return parse_positive


def parse_size(text: str) -> Size:
    """Parse WIDTHxHEIGHT."""
    if not (match := re.fullmatch(r"([1-9]\d*)[xX×:]([1-9]\d*)", text)):
        raise ArgumentTypeError(f"{text!r} is not a size such as 3840x2160")
    return Size(int(match[1]), int(match[2]))


def _parse_strength(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text)) <= 1:
            return value
    raise ArgumentTypeError(f"{text!r} is not a number from 0 to 1")


def _parse_time(text: str) -> float:
    try:
        return parse_time(text)
    except SvsrError as error:
        raise ArgumentTypeError(error) from None


def _parse_crop(text: str) -> Margins | Literal["auto"]:
    if text.lower() == "auto":
        return "auto"
    if not re.fullmatch(r"\d+(?: *[,: ] *\d+){3}", text):
        raise ArgumentTypeError(
            f"{text!r} is neither auto nor four margins, LEFT,RIGHT,TOP,BOTTOM, such as 0,0,140,140"
        )
    return Margins(*map(int, re.findall(r"\d+", text)))


def _parse_encoder_option(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"([\w-]+)=(.+)", text)):
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE, such as tune=grain")
    return match[1], match[2]


def add_input_arguments(parser: ArgumentParser) -> None:
    """Add the flags that `parse_input_overrides` reads."""
    group = parser.add_argument_group("input")
    group.add_argument(
        "--layout-in",
        type=str.lower,
        choices=list(map(str, SEPARABLE_LAYOUTS)),
        help="the input's layout (default: by its tags, then its name)",
    )
    group.add_argument(
        "--swap", action="store_true", help="the eyes are in the opposite order to what the input states"
    )
    group.add_argument(
        "--projection",
        type=str.lower,
        choices=list(map(str, SELECTABLE_PROJECTIONS)),
        help="each eye is flat, VR180 or 360° equirectangular (default: by its tags, then its name)",
    )
    group.add_argument("--progressive", action="store_true", help="the input is wrongly tagged as interlaced")
    group.add_argument(
        "--deinterlace",
        choices=["field", "frame"],
        default="field",
        help="make a frame from each field of interlaced video (the default), or from each frame",
    )
    group.add_argument(
        "--fps",
        type=make_positive_parser(Fraction),
        help="the frame rate of numbered frames and raw streams (default: 24)",
    )


def parse_input_overrides(arguments: Namespace) -> InputOverrides:
    """Return what the flags of `add_input_arguments` state."""
    layout = Layout(arguments.layout_in) if arguments.layout_in else None
    projection = ProjectionKind(arguments.projection) if arguments.projection else None
    return InputOverrides(
        layout, arguments.swap, arguments.progressive, arguments.fps, arguments.deinterlace, projection
    )


def add_network_arguments(parser: ArgumentParser) -> None:
    """Add the flags that choose the filter and its arguments."""
    group = parser.add_argument_group("network")
    group.add_argument(
        "--filter",
        type=lambda name: FILTER_NAMES.get(name.lower(), name),
        choices=list(FILTER_NAMES.values()),
        default="TransSVSR",
    )
    group.add_argument("--model", action="append", help="default, fast or a checkpoint's path; may be repeated")
    group.add_argument(
        "--restore",
        type=_parse_strength,
        default=0,
        metavar="STRENGTH",
        help="how strongly to remove blur, noise and compression, from 0 (the default) to 1",
    )
    group.add_argument("--ensemble", action="store_true", help="average four flipped runs, at four times the cost")
    group.add_argument("--precision", choices=["fp16", "bf16", "fp32"], help="default: the fastest that the device has")
    group.add_argument(
        "--tile", type=make_positive_parser(int), help="the most rows in a strip (default: by free memory)"
    )


def add_job_arguments(parser: ArgumentParser) -> None:
    """Add the flags that upscale and compare share, so that one command line serves both."""
    parser.add_argument("--right", type=Path, help="the right eye, where INPUT is the left")
    parser.add_argument("--scale", type=int, choices=SCALES, help="default: 2, or the least that reaches --size")
    parser.add_argument("--start", type=_parse_time, metavar="TIME", help="where to start, such as 90 or 1:02:03.5")
    parser.add_argument("--end", type=_parse_time, metavar="TIME", help="where to end")
    parser.add_argument(
        "--crop", type=_parse_crop, metavar="L,R,T,B", help="margins to remove from each eye, or auto for black bars"
    )
    add_input_arguments(parser)
    add_network_arguments(parser)

    group = parser.add_argument_group("output")
    group.add_argument(
        "--layout", type=str.lower, choices=OUTPUT_LAYOUTS, help="the output's layout (default: the input's, or sbs)"
    )
    group.add_argument(
        "--size", type=parse_size, metavar="WxH", help="of the whole output frame; each eye is padded to fit"
    )
    group.add_argument(
        "--encoder",
        type=str.lower,
        choices=ENCODERS,
        metavar="NAME",
        help=f"{', '.join(ENCODERS)} (default: x264, or x265 for HDR)",
    )
    group.add_argument("--quality", type=float, help="on the encoder's own scale, or a JPEG's quality")
    group.add_argument("--crf", type=float, help="--quality, for an encoder on whose scale lower is better")
    group.add_argument("--preset", help="the encoder's speed preset")
    group.add_argument("--depth", type=int, choices=[8, 10, 12, 16], help="bits in a sample (default: the input's)")
    group.add_argument(
        "--encoder-option",
        type=_parse_encoder_option,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="any other option of the encoder; may be repeated",
    )
    group.add_argument(
        "--baseline",
        type=make_positive_parser(float),
        metavar="MM",
        help="the distance between the lenses, for mv-hevc (default: the input's, or 63)",
    )
    group.add_argument(
        "--fov",
        type=make_positive_parser(float),
        metavar="DEGREES",
        help="an input eye's horizontal field of view, for mv-hevc (default: the input's, or 65)",
    )

    group = parser.add_argument_group("other streams")
    for flag in "--audio", "--subtitles":
        group.add_argument(
            flag, default="all", metavar="LIST", help="stream indices or languages, all (the default) or none"
        )
    group.add_argument(
        "--streams-from", type=Path, metavar="FILE", help="take audio, subtitles and chapters from this file"
    )
    parser.add_argument(
        "--segment",
        type=make_positive_parser(int),
        default=JobOptions.segment,
        help=f"pairs in a segment, the most that a kill loses (default: {JobOptions.segment})",
    )


def parse_job_options(arguments: Namespace, command_flags: Collection[str]) -> JobOptions:
    """Return the options that the flags of `add_job_arguments` state.

    Raise `TypeError` for a flag that sets no option and is not one of the subcommand's own `command_flags`.
    """
    flags = _RecordingNamespace(arguments)
    if flags.crf is not None and flags.encoder and ENCODERS[flags.encoder].is_quality_percentage:
        raise SvsrError(f"{flags.encoder} has no CRF; give --quality from 1 (worst) to 100 (best) instead.")
    # A path must mean the same to a worker whose working directory is another.
    models = [str(Path(name).absolute()) if Path(name).is_file() else name for name in flags.model or ["default"]]
    streams_from = flags.streams_from and flags.streams_from.expanduser().absolute()
    options = JobOptions(
        parse_input_overrides(flags),
        TimeRange(flags.start, flags.end),
        NetworkOptions(flags.filter, tuple(models), flags.ensemble, flags.precision, flags.tile, flags.restore),
        OutputOptions(
            scale=flags.scale,
            size=flags.size,
            layout=OUTPUT_LAYOUTS.get(flags.layout),
            crop=flags.crop,
            encoder=flags.encoder,
            quality=next((value for value in (flags.crf, flags.quality) if value is not None), None),
            preset=flags.preset,
            depth=flags.depth,
            encoder_options=tuple(flags.encoder_option),
            baseline=flags.baseline,
            field_of_view=flags.fov,
        ),
        StreamOptions(flags.audio, flags.subtitles, streams_from),
        flags.segment,
    )
    if unused := flags.unread_names - {"subcommand", "input", "right", *command_flags}:
        raise TypeError(f"the flags {sorted(unused)} match no option")
    return options


class _RecordingNamespace(Namespace):
    """A view of parsed arguments that records which have not been read."""

    def __init__(self, arguments: Namespace) -> None:
        super().__init__()
        self.values = vars(arguments)
        self.unread_names = set(self.values)

    def __getattr__(self, name: str) -> Any:
        self.unread_names.discard(name)
        return self.values[name]
