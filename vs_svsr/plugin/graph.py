"""The filter graph: one node upscales both eyes of a frame, and two output nodes each extract one eye."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import vapoursynth as vs

from vs_svsr.engine.engine import Engine
from vs_svsr.engine.frame import PlanarFrame, StereoFrame
from vs_svsr.geometry import Size
from vs_svsr.plugin.color_props import ColorProps, derive_output_props
from vs_svsr.plugin.scene_detection import SceneDetector
from vs_svsr.plugin.validation import translate_errors

RIGHT_EYE_PROP = "SvsrRightEye"  # a node returns one frame, so the right frame is stored in a prop of the left
MAX_CACHE_BYTES = 2**30
MIN_CACHED_PAIRS = 2
MAX_CACHED_PAIRS = 32

type FramePair = Sequence[vs.VideoFrame]
"""The left and right frames that have one frame number."""


class PairScheduler:
    """Submits requested stereo pairs to the engine in ascending frame order.

    VapourSynth issues requests in order, but their inputs become ready in any order. Each request is therefore recorded
    when it is issued, and the first one to be ready also submits those before it. The engine's ring buffer then sees
    sequential access.
    """

    def __init__(
        self,
        filter_name: str,
        eyes: Sequence[vs.VideoNode],
        engine: Engine,
        output_format: vs.VideoFormat,
        scene_detector: SceneDetector,
    ) -> None:
        self.filter_name = filter_name
        self.eyes = eyes
        self.engine = engine
        self.output_format = output_format
        self.scene_detector = scene_detector
        # Scene detection reads one frame beyond the network's window, to recognize a flash.
        self.input_radius = engine.radius + 1 if engine.radius else 0
        self._max_reorder_distance = 2 * vs.core.num_threads + 2
        self._lock = threading.Lock()
        self._requested_indices: set[int] = set()
        self._pending_results: dict[int, Callable[[], vs.VideoFrame]] = {}

    def record_request(self, n: int) -> None:
        """Record that VapourSynth has requested frame `n`."""
        with self._lock:
            self._requested_indices.add(n)

    def submit_requests(self, n: int, f: Sequence[vs.VideoFrame]) -> vs.VideoFrame:
        """Submit frame `n`, after the requested frames shortly before it, without waiting for the results.

        `f` holds the left and then the right frame for each index in n ± `input_radius`. The result is a placeholder.
        """
        first_index = n - self.input_radius
        available_frames = {first_index + i: f[2 * i : 2 * i + 2] for i in range(2 * self.input_radius + 1)}
        with self._lock:
            earlier_indices = range(max(n - self._max_reorder_distance, 0), n)
            pending_indices = [index for index in earlier_indices if index in self._requested_indices]
            self._requested_indices.difference_update([*pending_indices, n])
        for index in pending_indices:
            with suppress(vs.Error):  # the frame's own request submits it again, and reports the error
                self._submit_once(index, available_frames)
        self._submit_once(n, available_frames)
        return f[0]

    def wait_for_pair(self, n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        """Wait for the submitted frame `n`. Return the left eye, with the right eye in its `RIGHT_EYE_PROP`."""
        with translate_errors(self.filter_name):
            return self._pending_results.pop(n)()

    def _submit_once(self, n: int, available_frames: Mapping[int, FramePair]) -> None:
        if n not in self._pending_results:
            with translate_errors(self.filter_name):
                self._pending_results[n] = self._submit_pair(n, available_frames)

    def _submit_pair(self, n: int, available_frames: Mapping[int, FramePair]) -> Callable[[], vs.VideoFrame]:
        """Allocate frame `n`'s outputs and queue its inference. Return a function that waits for the result."""

        def get_pair(index: int) -> FramePair:
            return available_frames.get(index) or [eye.get_frame(index) for eye in self.eyes]

        def get_engine_input(index: int) -> StereoFrame:
            pair = get_pair(index)
            return _view_as_stereo_frame(pair, [ColorProps.from_frame(frame) for frame in pair])

        window = self.scene_detector.get_window(n, self.engine.radius, get_pair)
        sources = get_pair(n)
        output_props = [derive_output_props(source, self.output_format, self.engine.scale) for source in sources]
        left = self._allocate_output_frame(sources[0], output_props[0])
        right = self._allocate_output_frame(sources[1], output_props[1])
        wait_for_engine = self.engine.submit(
            window, get_engine_input, _view_as_stereo_frame((left, right), output_props)
        )

        def wait_for_result() -> vs.VideoFrame:
            wait_for_engine()
            left.props[RIGHT_EYE_PROP] = right
            return left

        return wait_for_result

    def _allocate_output_frame(self, source: vs.VideoFrame, color_props: ColorProps) -> vs.VideoFrame:
        size = Size(source.width, source.height).scale_by(self.engine.scale)
        frame = vs.core.create_video_frame(self.output_format, size.width, size.height)
        frame.props.update(source.props)
        color_props.write_to_frame(frame)
        return frame


def build_graph(scheduler: PairScheduler) -> tuple[vs.VideoNode, vs.VideoNode]:
    """Connect `scheduler`'s callbacks to VapourSynth nodes. Return the upscaled left and right clips."""
    std = vs.core.std
    left, right = scheduler.eyes
    format = scheduler.output_format
    size = Size(left.width, left.height).scale_by(scheduler.engine.scale)
    left_template, right_template = (std.BlankClip(eye, size.width, size.height, format.id) for eye in (left, right))
    offsets = range(-scheduler.input_radius, scheduler.input_radius + 1)
    inputs = [_shift_clip(eye, offset) for offset in offsets for eye in (left, right)]
    # A node runs one callback at a time. With two nodes, later pairs are submitted while this one is awaited.
    submitted = std.ModifyFrame(left, inputs, scheduler.submit_requests)
    completed = std.ModifyFrame(left_template, submitted, scheduler.wait_for_pair)

    def request_pair(n: int) -> vs.VideoNode:
        scheduler.record_request(n)
        return completed

    pairs = std.FrameEval(left_template, request_pair)
    # An automatic cache would shrink until the pairs of a lagging eye were inferred twice.
    max_pair_bytes = 2 * 3 * size.pixel_count * format.bytes_per_sample  # two eyes of three full planes
    cached_pair_count = min(max(MAX_CACHE_BYTES // max_pair_bytes, MIN_CACHED_PAIRS), MAX_CACHED_PAIRS)
    std.SetVideoCache(submitted, mode=0)
    std.SetVideoCache(completed, mode=0)
    std.SetVideoCache(pairs, mode=1, fixedsize=1, maxsize=vs.core.num_threads + cached_pair_count)
    return std.RemoveFrameProps(pairs, RIGHT_EYE_PROP), std.ModifyFrame(right_template, pairs, _extract_right_eye)


def _view_as_stereo_frame(pair: FramePair, color_props: Sequence[ColorProps]) -> StereoFrame:
    """Wrap the planes of both frames as arrays, without copying them."""
    left, right = (
        PlanarFrame([np.asarray(frame[plane]) for plane in range(len(frame))], props.to_color_format())
        for frame, props in zip(pair, color_props, strict=True)
    )
    return left, right


def _shift_clip(clip: vs.VideoNode, offset: int) -> vs.VideoNode:
    """Return a clip whose frame n is `clip`'s frame n + `offset`, clamped to the first and last frames."""
    if offset < 0:
        return clip[0] * -offset + clip
    return clip[min(offset, len(clip) - 1) :]  # VapourSynth repeats a clip's last frame beyond its end


def _extract_right_eye(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
    frame = f.props[RIGHT_EYE_PROP]
    assert isinstance(frame, vs.VideoFrame)
    return frame
