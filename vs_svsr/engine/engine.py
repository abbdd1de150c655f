"""Upscales one clip's frames: upload, conversion to RGB, encoding, inference on a window, and output in strips."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

import torch
from torch import Tensor

from vs_svsr.engine import devices, models
from vs_svsr.engine.backends.base import Backend
from vs_svsr.engine.backends.cuda.backend import CudaBackend
from vs_svsr.engine.backends.cuda.graphs import GraphCache
from vs_svsr.engine.color import Strip, get_chroma_halo
from vs_svsr.engine.ensemble import SELF_ENSEMBLE_FLIPS, EnsembleMember, predict_mean_residual
from vs_svsr.engine.frame import StereoFrame
from vs_svsr.engine.memory_plan import plan_memory
from vs_svsr.engine.ring_buffer import RingBuffer
from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.networks.base import FrameFeatures, Network, compute_residual_gain
from vs_svsr.networks.lazy_feature_map import iter_strips

log = logging.getLogger("vs_svsr")


@cache
def get_backend(device: torch.device) -> Backend:
    """Return the backend of `device`, which all engines in the process share."""
    if device.type == "cpu":
        from vs_svsr.engine.backends.cpu.backend import CpuBackend  # Numba is slow to import

        return CpuBackend(device)
    if device.type == "cuda":
        return CudaBackend(device)
    return Backend(device)


@dataclass(frozen=True)
class EncodedFrame:
    """A stereo frame on the device."""

    rgb: Tensor
    """fp32, (2, 3, h, w)."""
    features: list[FrameFeatures]
    """One per ensemble member."""


@dataclass(eq=False)
class Slot:
    """An entry of the ring buffer. The first worker that needs it sets `encoded`, under `lock`."""

    source: StereoFrame
    encoded: EncodedFrame | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Engine:
    """Upscales the frames of one stereo clip, whose eyes have `size`, by `scale`.

    `filter_name` is "TransSVSR" or "SwiniPASSR". `model` lists bundled names or checkpoint paths, whose outputs are
    averaged; `ensemble` adds flipped copies of each. `device`, `precision` and `tile` (the strip height) are chosen
    automatically if None. `restore`, from 0 to 1, interpolates each model toward its restoration weights. Raises
    `SvsrError` if an argument is invalid or the frame cannot fit in memory.
    """

    def __init__(
        self,
        filter_name: str,
        size: Size,
        *,
        scale: int,
        model: Sequence[str] = ("default",),
        device: str | None = None,
        precision: str | None = None,
        tile: int | None = None,
        ensemble: bool = False,
        restore: float = 0,
    ) -> None:
        self.size = size
        self.scale = scale
        self.device = devices.choose_device(device)
        self.precision = devices.choose_precision(precision, self.device)
        self.dtype = devices.PRECISIONS[self.precision]
        self.backend = get_backend(self.device)
        self.graph_cache = GraphCache()

        networks = [self._load_network(name, filter_name, restore) for name in model]
        flips = SELF_ENSEMBLE_FLIPS if ensemble else [()]
        self.members = [EnsembleMember(network, flip_dims) for network in networks for flip_dims in flips]
        self.radius = networks[0].radius

        self.plan = plan_memory(
            [member.network for member in self.members],
            size,
            scale,
            device=self.device,
            dtype=self.dtype,
            free_bytes=devices.get_free_memory(self.device),
            tile=tile,
            worker_count=self.backend.worker_count,
        )
        self.ring_buffer: RingBuffer[Slot] = RingBuffer(2 * self.radius + 1 + self.plan.extra_slots)

    def submit(
        self, window: Sequence[int], source: Callable[[int], StereoFrame], target: StereoFrame
    ) -> Callable[[], None]:
        """Queue the upscaling of the center frame of `window`, and return a function that waits until `target` has it.

        `window` has 2 × radius + 1 frame numbers, with the center's in place of each missing neighbor. `source(n)` is
        called for the frames that are not in the ring buffer. Calls of `submit` must not be concurrent.
        """
        slots = self.ring_buffer.get_window(window, lambda n: Slot(source(n)))
        future = self.backend.submit(lambda: self._infer_with_oom_retry(slots, target), parallel=self.plan.parallel)

        def wait_for_output() -> None:
            wait_for_download = future.result()
            wait_for_download()

        return wait_for_output

    def _load_network(self, model: str, filter_name: str, restore: float) -> Network:
        path = models.resolve_model_path(model, filter_name)
        network = self.backend.submit(lambda: models.load_model(path, self.backend, self.dtype, restore)).result()
        if network.filter_name != filter_name:
            raise SvsrError(
                f"model={model!r} is a {network.filter_name} network; give it to {network.filter_name} instead."
            )
        if self.scale not in network.scales:
            scales = ", ".join(map(str, network.scales))
            raise SvsrError(f"model={model!r} was not trained for ×{self.scale}; choose a scale from {scales}.")
        return network

    def _infer_with_oom_retry(self, window: Sequence[Slot], target: StereoFrame) -> Callable[[], None]:
        while True:
            try:
                with self.graph_cache.activate(), self.backend.enforce_precision(self.dtype):
                    return self._infer_frame(self._encode_window(window), target)
            except (RuntimeError, MemoryError) as error:
                if not devices.is_out_of_memory(error):
                    raise
            self._reduce_memory_use(window)  # outside the handler, whose traceback holds the failed pass's tensors

    def _reduce_memory_use(self, window: Sequence[Slot]) -> None:
        """Release the CUDA graphs, which leaves the output bit-exact; without any, move to the next smaller plan."""
        if not any(self.graph_cache.graphs.values()):
            plan = self.plan.reduce_memory()
            if plan is None:
                raise SvsrError(
                    f"{self.device} ran out of memory with strips of {self.plan.tile} rows; "
                    "close other programs that use it, or choose a smaller scale or another device."
                )
            features = "cached" if plan.cache_features else "recomputed"
            log.warning("%s ran out of memory; continuing with tile=%d, features %s.", self.device, plan.tile, features)
            self.plan = plan
            self.ring_buffer.capacity = len(window)
        self.graph_cache.disable()
        for slot in [*window, *self.ring_buffer.slots.values()]:
            with slot.lock:
                slot.encoded = None
        devices.release_cached_memory(self.device)

    def _encode_window(self, window: Sequence[Slot]) -> list[EncodedFrame]:
        frames: list[EncodedFrame] = []
        for slot in reversed(window):  # newest first, since another worker may be encoding the previous frame
            with slot.lock:
                if slot.encoded is None:
                    slot.encoded = self._encode_frame(slot.source)
                frames.insert(0, slot.encoded)
        return frames

    def _encode_frame(self, source: StereoFrame) -> EncodedFrame:
        rgb = torch.empty(2, 3, *self.size.shape, dtype=torch.float32, device=self.device)
        for eye_rgb, frame in zip(rgb, source, strict=True):
            self.backend.convert_to_rgb(self.backend.upload_planes(frame.planes), frame.color_format, eye_rgb)
        return EncodedFrame(rgb, [member.extract_features(rgb, self.plan) for member in self.members])

    def _infer_frame(self, window: Sequence[EncodedFrame], target: StereoFrame) -> Callable[[], None]:
        """Upscale the center frame of `window`. Return a function that waits for its download into `target`."""
        height = self.size.height
        rgb = window[self.radius].rgb
        halo = get_chroma_halo(target[0].color_format, self.scale)
        residual = predict_mean_residual(self.members, [frame.features for frame in window], self.scale, self.plan.tile)
        residual = residual.cache_tail_rows(2 * halo)
        gain = compute_residual_gain(rgb)[:, 0]
        outputs = [self.backend.allocate_output_planes(frame.planes) for frame in target]

        for top, bottom in iter_strips(height, self.plan.tile):
            residual_top = max(top - halo, 0)
            rows = residual.compute_rows(residual_top, min(bottom + halo, height)).permute(0, 2, 3, 1)
            for eye, frame in enumerate(target):
                strip = Strip(rgb[eye], gain[eye], rows[eye].contiguous(), residual_top, top, bottom, self.scale)
                self.backend.write_output_strip(strip, frame.color_format, outputs[eye])
        return self.backend.start_download([*outputs[0], *outputs[1]], [*target[0].planes, *target[1].planes])
