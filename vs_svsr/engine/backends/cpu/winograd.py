"""fp32 3×3 convolutions by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), which oneDNN does not offer on a CPU.

Each 6×6 input patch is transformed to 36 points. The convolution is then one matrix product over the channels per
point, and the inverse transform gives a 4×4 output tile. This takes a quarter of the direct multiplications.

Channels are processed in blocks of VECTOR_WIDTH. If they do not divide evenly, the last block overlaps the previous.
"""

import math
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from vs_svsr.engine.backends.cpu.jit import Array, compile_inline, compile_kernel
from vs_svsr.engine.backends.cpu.simd import VECTOR_WIDTH, load, maximum, store, zeros
from vs_svsr.geometry import ceil_div
from vs_svsr.networks.layers import ConvAct, flatten_spatial

TILE_SIZE = 4
PATCH_SIZE = 6
POINT_COUNT = PATCH_SIZE**2
PATCH_ROW_STRIDE = PATCH_SIZE * VECTOR_WIDTH
REGISTER_BLOCK = 6  # tiles whose accumulators fill twelve of AVX2's sixteen registers
CACHE_BLOCK = 4 * REGISTER_BLOCK  # tiles that pass through all three steps while they are in the cache
MIN_TILES_PER_THREAD = 4 * CACHE_BLOCK
PRODUCT_STRIDE = (POINT_COUNT + 1) * VECTOR_WIDTH  # per tile and block; the padding keeps tiles in distinct cache sets
WEIGHT_TRANSFORM = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # the paper's G, times 24
TWO, FOUR, FIVE, EIGHT = map(np.float32, (2, 4, 5, 8))


class ConvShape(NamedTuple):
    """The dimensions of a convolution's input and output."""

    height: int
    width: int
    in_channels: int
    out_channels: int


class Epilogue(NamedTuple):
    """The steps after the convolution: output = max(convolution + bias + skip, min_value)."""

    bias: Array
    skip: Array
    """Empty if there is no skip connection."""
    min_value: np.float32


@compile_inline
def _load_six(x: Array, offset: int, stride: int) -> Any:
    return (
        load(x, offset),
        load(x, offset + stride),
        load(x, offset + 2 * stride),
        load(x, offset + 3 * stride),
        load(x, offset + 4 * stride),
        load(x, offset + 5 * stride),
    )


@compile_inline
def _transform_input(vectors: Any, output: Array, offset: int, stride: int) -> None:
    """Multiply six vectors by the paper's Bᵀ, and store the six results."""
    a, b, c, d, e, f = vectors
    store(output, offset, a * FOUR + (e - c * FIVE))
    store(output, offset + stride, (e - c * FOUR) + (d - b * FOUR))
    store(output, offset + 2 * stride, (e - c * FOUR) - (d - b * FOUR))
    store(output, offset + 3 * stride, (e - c) + (d - b) * TWO)
    store(output, offset + 4 * stride, (e - c) - (d - b) * TWO)
    store(output, offset + 5 * stride, b * FOUR + (f - d * FIVE))


@compile_inline
def _transform_output(x: Array, offset: int, stride: int) -> None:
    """Multiply six vectors by the paper's Aᵀ. The four results replace the first four."""
    a, b, c, d, e, f = _load_six(x, offset, stride)
    store(x, offset, a + (b + c) + (d + e))
    store(x, offset + stride, (b - c) + (d - e) * TWO)
    store(x, offset + 2 * stride, (b + c) + (d + e) * FOUR)
    store(x, offset + 3 * stride, (b - c) + (d - e) * EIGHT + f)


@compile_inline
def _locate_tile(tile: int, height: int, width: int) -> Any:
    """Return the row, the column and the flat index of a tile's top left pixel."""
    tile_rows = (height + TILE_SIZE - 1) // TILE_SIZE
    tile_columns = (width + TILE_SIZE - 1) // TILE_SIZE
    batch_index = tile // (tile_rows * tile_columns)
    top = tile // tile_columns % tile_rows * TILE_SIZE
    left = tile % tile_columns * TILE_SIZE
    return top, left, (batch_index * height + top) * width + left


@compile_inline
def _read_patches(points: Array, patch: Array, x: Array, shape: ConvShape, first_tile: int, tile_count: int) -> None:
    """Transform the zero-padded patches of `x` into `points`, (point, tile, in channel). `patch` is a work buffer."""
    height, width, in_channels, _ = shape
    point_stride = len(points) // POINT_COUNT
    row_stride = width * in_channels
    for tile in range(tile_count):
        top, left, pixel = _locate_tile(first_tile + tile, height, width)
        is_interior = 0 < top < height - TILE_SIZE and 0 < left < width - TILE_SIZE
        for block_start in range(0, in_channels, VECTOR_WIDTH):
            channel = min(block_start, in_channels - VECTOR_WIDTH)
            for j in range(PATCH_SIZE):
                offset = (pixel - width - 1 + j) * in_channels + channel
                if is_interior:
                    column = _load_six(x, offset, row_stride)
                else:
                    for i in range(PATCH_SIZE):
                        is_in_frame = 0 < top + i <= height and 0 < left + j <= width
                        value = load(x, offset + i * row_stride) if is_in_frame else zeros()
                        store(patch, i * PATCH_ROW_STRIDE + j * VECTOR_WIDTH, value)
                    column = _load_six(patch, j * VECTOR_WIDTH, PATCH_ROW_STRIDE)
                _transform_input(column, patch, j * VECTOR_WIDTH, PATCH_ROW_STRIDE)
            for i in range(PATCH_SIZE):
                row = _load_six(patch, i * PATCH_ROW_STRIDE, VECTOR_WIDTH)
                _transform_input(
                    row, points, i * PATCH_SIZE * point_stride + tile * in_channels + channel, point_stride
                )


@compile_inline
def _multiply_points(products: Array, points: Array, weights: Array, shape: ConvShape, tile_count: int) -> None:
    """Multiply `points` by `weights`, (point, block, in channel, lane), into `products`, (block, tile, point, lane)."""
    in_channels = shape.in_channels
    block_count = (shape.out_channels + VECTOR_WIDTH - 1) // VECTOR_WIDTH
    point_stride = len(points) // POINT_COUNT
    for point in range(POINT_COUNT):
        for block in range(block_count):
            for tile in range(0, tile_count, REGISTER_BLOCK):
                a = b = c = d = e = f = zeros()
                for k in range(in_channels):
                    weight = load(weights, ((point * block_count + block) * in_channels + k) * VECTOR_WIDTH)
                    offset = point * point_stride + tile * in_channels + k
                    # An unsigned index omits Numba's test for negative indices.
                    a = a + weight * points[np.uintp(offset)]
                    b = b + weight * points[np.uintp(offset + in_channels)]
                    c = c + weight * points[np.uintp(offset + 2 * in_channels)]
                    d = d + weight * points[np.uintp(offset + 3 * in_channels)]
                    e = e + weight * points[np.uintp(offset + 4 * in_channels)]
                    f = f + weight * points[np.uintp(offset + 5 * in_channels)]
                for i, total in enumerate((a, b, c, d, e, f)):
                    store(products, (block * CACHE_BLOCK + tile + i) * PRODUCT_STRIDE + point * VECTOR_WIDTH, total)


@compile_inline
def _write_tiles(
    y: Array, products: Array, epilogue: Epilogue, shape: ConvShape, first_tile: int, tile_count: int
) -> None:
    """Transform `products` back to tiles, apply `epilogue`, and store them in `y`."""
    height, width, _, out_channels = shape
    bias, skip, min_value = epilogue
    for tile in range(tile_count):
        top, left, pixel = _locate_tile(first_tile + tile, height, width)
        for block_start in range(0, out_channels, VECTOR_WIDTH):
            channel = min(block_start, out_channels - VECTOR_WIDTH)
            tile_offset = (block_start // VECTOR_WIDTH * CACHE_BLOCK + tile) * PRODUCT_STRIDE
            for j in range(PATCH_SIZE):
                _transform_output(products, tile_offset + j * VECTOR_WIDTH, PATCH_ROW_STRIDE)
            for i in range(min(TILE_SIZE, height - top)):
                _transform_output(products, tile_offset + i * PATCH_ROW_STRIDE, VECTOR_WIDTH)
                for j in range(min(TILE_SIZE, width - left)):
                    offset = (pixel + i * width + j) * out_channels + channel
                    value = load(products, tile_offset + i * PATCH_ROW_STRIDE + j * VECTOR_WIDTH) + load(bias, channel)
                    if len(skip) > 0:
                        value = value + load(skip, offset)
                    store(y, offset, maximum(value, min_value))


@compile_kernel
def _convolve_tiles(
    y: Array,
    x: Array,
    weights: Array,
    epilogue: Epilogue,
    shape: ConvShape,
    points: Array,
    products: Array,
    start_tile: int,
    stop_tile: int,
) -> None:
    for first_tile in range(start_tile, stop_tile, CACHE_BLOCK):
        tile_count = min(CACHE_BLOCK, stop_tile - first_tile)
        _read_patches(points, products, x, shape, first_tile, tile_count)
        _multiply_points(products, points, weights, shape, tile_count)
        _write_tiles(y, products, epilogue, shape, first_tile, tile_count)


def _flatten_channels_last(x: Tensor) -> Array:
    return flatten_spatial(x.float()).contiguous().view(-1).numpy()


class WinogradConv(nn.Module):
    """Replaces the fp32 `conv`. It uses up to `torch.get_num_threads()` threads: the caller and those of `executor`."""

    def __init__(self, conv: ConvAct, executor: Executor) -> None:
        super().__init__()
        self.in_channels = conv.in_channels
        self.out_channels = conv.out_channels
        self.executor = executor
        block_starts = torch.arange(0, self.out_channels, VECTOR_WIDTH).clamp(max=self.out_channels - VECTOR_WIDTH)
        blocked_weights = conv.weight[block_starts[:, None] + torch.arange(VECTOR_WIDTH)].permute(3, 4, 0, 2, 1)
        transform = torch.tensor(WEIGHT_TRANSFORM) / 24
        self.weights = (torch.kron(transform, transform) @ blocked_weights.reshape(9, -1)).view(-1)
        self.bias = conv.get_parameter("bias").numpy()
        self.min_value = np.float32(0 if conv.relu else -math.inf)

    @staticmethod
    def is_supported(conv: ConvAct) -> bool:
        """Return whether `conv` is 3×3 with stride 1, and has at least VECTOR_WIDTH input and output channels."""
        return conv.kernel_size == (3, 3) and conv.stride == (1, 1) and min(conv.weight.shape[:2]) >= VECTOR_WIDTH

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        """Convolve `x`, (n, in_channels, h, w), add `skip`, and apply any ReLU. Returns channels-last fp32."""
        batch_size, _, height, width = x.shape
        y = torch.empty(
            batch_size, self.out_channels, height, width, dtype=torch.float32, memory_format=torch.channels_last
        )
        flat_x = _flatten_channels_last(x)
        flat_y = _flatten_channels_last(y)
        flat_skip = self.bias[:0] if skip is None else _flatten_channels_last(skip)
        weights = self.weights.numpy()

        tile_count = batch_size * ceil_div(height, TILE_SIZE) * ceil_div(width, TILE_SIZE)
        thread_count = max(min(torch.get_num_threads(), tile_count // MIN_TILES_PER_THREAD), 1)
        block_count = ceil_div(self.out_channels, VECTOR_WIDTH)
        points = y.new_empty(thread_count, POINT_COUNT * (CACHE_BLOCK * self.in_channels + VECTOR_WIDTH)).numpy()
        products = y.new_empty(thread_count, block_count * CACHE_BLOCK * PRODUCT_STRIDE).numpy()

        def convolve_partition(index: int) -> None:
            # The last register block may read unused points. Zeroing them in torch would wake OpenMP's threads.
            points[index] = 0
            _convolve_tiles(
                y=flat_y,
                x=flat_x,
                weights=weights,
                epilogue=Epilogue(self.bias, flat_skip, self.min_value),
                shape=ConvShape(height, width, self.in_channels, self.out_channels),
                points=points[index],
                products=products[index],
                start_tile=tile_count * index // thread_count,
                stop_tile=tile_count * (index + 1) // thread_count,
            )

        futures = [self.executor.submit(convolve_partition, index) for index in range(1, thread_count)]
        convolve_partition(0)
        for future in futures:
            future.result()
        return y
