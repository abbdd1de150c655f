"""The two upscaling filters."""

from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any, Literal

import vapoursynth as vs

from vs_svsr.geometry import Size
from vs_svsr.plugin.validation import check_eyes, check_upscale_arguments, public_filter, resolve_output_format

Scale = Literal[2, 3, 4, 6]
Precision = Literal["fp16", "bf16", "fp32"]
Model = str | PathLike[str]


@public_filter
def TransSVSR(
    left: vs.VideoNode,
    right: vs.VideoNode,
    scale: Scale = 4,
    *,
    model: Model | Sequence[Model] = "default",
    device: str | None = None,
    format: int | vs.VideoFormat | None = None,
    precision: Precision | None = None,
    tile: int | None = None,
    sc_threshold: float | None = None,
    ensemble: bool = False,
    restore: float = 0,
) -> tuple[vs.VideoNode, vs.VideoNode]:
    """Upscale each frame from the two frames before it, the two after it and the other eye.

    Args:
        left: The left eye: progressive YUV, RGB or GRAY, in 8 to 16 bits, half or float, up to 8192 pixels a side.
        right: The right eye, of the same size, format and length.
        scale: The factor by which width and height are multiplied.
        model: "default", "fast" or a checkpoint's path. The outputs of a list of models are averaged.
        device: "cpu", "cuda", "cuda:1" or "mps". Defaults to a GPU if there is one.
        format: The output format. Defaults to the input format.
        precision: The network's arithmetic, independent of the clip's format. Defaults to the fastest on `device`.
        tile: The maximum number of input rows in a strip. Defaults to a value chosen from the free memory.
        sc_threshold: The distance between two frames, from 0 to 1, from which they count as a cut. Defaults to 0.45.
            `_SceneChangePrev` and `_SceneChangeNext` props take precedence.
        ensemble: Average four flipped inferences, at four times the cost.
        restore: How strongly to remove blur, noise and compression, from 0 to 1. It does not affect speed.

    Returns:
        The upscaled left and right eyes.

    Raises:
        vapoursynth.Error: An argument is invalid, or a frame cannot fit in the device's memory.
    """
    return _create_upscaled_clips("TransSVSR", **locals())


@public_filter
def SwiniPASSR(
    left: vs.VideoNode,
    right: vs.VideoNode,
    scale: Scale = 4,
    *,
    model: Model | Sequence[Model] = "default",
    device: str | None = None,
    format: int | vs.VideoFormat | None = None,
    precision: Precision | None = None,
    tile: int | None = None,
    sc_threshold: float | None = None,
    ensemble: bool = False,
    restore: float = 0,
) -> tuple[vs.VideoNode, vs.VideoNode]:
    """Upscale each frame from itself and the other eye, without adjacent frames.

    The arguments, result and errors are those of `TransSVSR`. The only bundled model is "default", which has no
    restoration weights for `restore`. `sc_threshold` has no effect.
    """
    return _create_upscaled_clips("SwiniPASSR", **locals())


def _create_upscaled_clips(
    filter_name: str,
    *,
    left: vs.VideoNode,
    right: vs.VideoNode,
    scale: int,
    model: Model | Sequence[Model],
    format: int | vs.VideoFormat | None,
    tile: int | None,
    sc_threshold: float | None,
    **engine_options: Any,
) -> tuple[vs.VideoNode, vs.VideoNode]:
    """Validate a filter's arguments and build its graph. `engine_options` are those that only `Engine` reads."""
    check_eyes(left, right)
    check_upscale_arguments(left, scale, tile, sc_threshold)
    output_format = resolve_output_format(left, scale, format)

    # Importing torch takes seconds, which a script that only splits and joins should not spend.
    from vs_svsr.engine.engine import Engine
    from vs_svsr.plugin.color_props import derive_output_props
    from vs_svsr.plugin.graph import PairScheduler, build_graph
    from vs_svsr.plugin.scene_detection import SceneDetector

    for eye in left, right:
        derive_output_props(eye.get_frame(0), output_format, scale)  # reject unsupported props before any request
    models = [model] if isinstance(model, str | PathLike) else model
    model_names = [fspath(name_or_path) for name_or_path in models]
    size = Size(left.width, left.height)
    engine = Engine(filter_name, size, scale=scale, model=model_names, tile=tile, **engine_options)
    scene_detector = SceneDetector(len(left), sc_threshold)
    return build_graph(PairScheduler(filter_name, (left, right), engine, output_format, scene_detector))
