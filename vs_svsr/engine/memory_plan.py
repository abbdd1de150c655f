"""Chooses the strip height and the caching that fit a frame into the free memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size, ceil_div, round_up
from vs_svsr.networks.base import Network

MEMORY_FRACTION = 0.8  # of free memory; the rest is left for fragmentation and for other filters
MIN_TILE_ROWS = 16
MAX_HALO_ROWS = 48  # by which the halos make a frame's first strip taller than the others
CPU_STRIP_PIXELS = 50_000  # a strip of about this size stays in the CPU's cache
MAX_GPU_STRIP_VALUES = 2**31  # keeps indices within 32 bits, and attention within cuDNN's 65,535 windows
MAX_CPU_CACHE_FRACTION = 0.5  # of free memory, for cached features; a second filter and the encoder need the rest
SMALL_CACHE_BYTES = 2**29  # a feature cache below this size gets extra slots
EXTRA_SLOTS = 3


@dataclass(frozen=True)
class MemoryPlan:
    """The settings that trade memory for speed. Only `tile` affects the output, and only by rounding."""

    tile: int
    """The strip height, in low-resolution rows."""
    cache_features: bool = True
    """Whether the ring buffer holds features. If not, it holds only RGB, and each window encodes its frames again."""
    extra_slots: int = 0
    """Frames that the ring buffer keeps beyond one window, for out-of-order requests."""
    parallel: bool = False
    """Whether several pairs may be inferred concurrently."""

    def reduce_memory(self) -> MemoryPlan | None:
        """Return the plan to try after an out-of-memory error, or None if this is the smallest."""
        serial = replace(self, extra_slots=0, parallel=False)
        min_tile = 4 * MIN_TILE_ROWS if self.cache_features else MIN_TILE_ROWS
        if self.tile > min_tile:
            return replace(serial, tile=max(ceil_div(self.tile, 2), MIN_TILE_ROWS))
        if self.cache_features:
            return replace(serial, cache_features=False)
        return None


def _get_window_length(network: Network) -> int:
    return 2 * network.radius + 1


def _estimate_full_frame_bytes(networks: Sequence[Network], size: Size, scale: int) -> int:
    """Return the size of the fp32 tensors that are never divided into strips."""
    # Each frame's RGB, pyramid and adjacent flows.
    channels = sum(_get_window_length(network) * (5 + network.adjacent_flow_channels) for network in networks)
    # The flow to each view, and its temporaries.
    channels += 4 * max(map(_get_window_length, networks))
    # The output planes, and an ensemble's sum.
    channels += 2 * scale**2
    if len(networks) > 1:
        channels += 6 * scale**2
    return torch.float32.itemsize * 2 * size.pixel_count * channels


def plan_memory(
    networks: Sequence[Network],
    size: Size,
    scale: int,
    *,
    device: torch.device,
    dtype: torch.dtype,
    free_bytes: int,
    tile: int | None = None,
    worker_count: int = 1,
) -> MemoryPlan:
    """Return the fastest plan that runs `networks`, one per ensemble member, on eyes of `size` within `free_bytes`.

    `tile` fixes the strip height. `worker_count` is the number of pairs that the backend can infer concurrently.
    Raises `SvsrError` if even the thinnest strips do not fit.
    """
    width, height = size
    is_cpu = device.type == "cpu"
    full_frame_bytes = _estimate_full_frame_bytes(networks, size, scale)
    cached_channels = sum(_get_window_length(network) * network.feature_channels for network in networks)
    cache_bytes = 2 * size.pixel_count * cached_channels * dtype.itemsize
    row_values = 2 * width * max(network.peak_strip_channels for network in networks)
    row_bytes = dtype.itemsize * row_values + 48 * width * scale**2
    budget_bytes = MEMORY_FRACTION * free_bytes - full_frame_bytes

    def count_fitting_rows(available_bytes: float) -> int:
        return height if available_bytes >= row_bytes * height else int(available_bytes // row_bytes) - MAX_HALO_ROWS

    if count_fitting_rows(budget_bytes) < min(tile or MIN_TILE_ROWS, MIN_TILE_ROWS, height):
        required_bytes = (full_frame_bytes + row_bytes * min(MIN_TILE_ROWS + MAX_HALO_ROWS, height)) / MEMORY_FRACTION
        raise SvsrError(
            f"{size} at ×{scale} needs {required_bytes / 1e9:.1f} GB on {device}, where {free_bytes / 1e9:.1f} GB is "
            "free; free some memory, or choose a smaller scale or another device."
        )

    # A GPU reports a failed allocation, after which the strips shrink. On a CPU, the process is killed instead.
    required_rows = tile if tile and is_cpu else min(tile or height, 2 * MIN_TILE_ROWS)
    cache_features = count_fitting_rows(budget_bytes - cache_bytes) >= min(required_rows, height)
    if is_cpu and cache_bytes > MAX_CPU_CACHE_FRACTION * free_bytes:
        cache_features = False

    if tile is None:
        max_rows = max(CPU_STRIP_PIXELS // width, 2 * MIN_TILE_ROWS) if is_cpu else MAX_GPU_STRIP_VALUES // row_values
        fitting_rows = count_fitting_rows(budget_bytes - cache_bytes if cache_features else budget_bytes / 2)
        strip_count = ceil_div(height, max(min(fitting_rows, max_rows), MIN_TILE_ROWS))
        tile = round_up(ceil_div(height, strip_count), 8)  # equal strips, aligned to the attention windows
    tile = min(tile, height)

    extra_slots = EXTRA_SLOTS if cache_bytes < min(SMALL_CACHE_BYTES, budget_bytes / 4) else 0
    worker_bytes = cache_bytes / 2 + full_frame_bytes + row_bytes * (tile + MAX_HALO_ROWS)
    parallel = worker_count > 1 and cache_features and worker_count * worker_bytes < budget_bytes
    return MemoryPlan(tile, cache_features, extra_slots, parallel)
