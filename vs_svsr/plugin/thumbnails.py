"""Frame thumbnails, and the block matching by which cut detection compares them.

Lengths are in thumbnail pixels, and levels are fractions of the sample range. A block's contrast is the RMS of its
band-passed pixels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import vapoursynth as vs
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

THUMBNAIL_HEIGHT = 48
THUMBNAIL_WIDTH = 64
SUPERSAMPLING = 4  # frame samples averaged into one thumbnail pixel, along each axis
BLOCK_SIZE = 8
SEARCH_RADIUS = 2
NOISE_LEVEL = 0.003
SHIFT_CLIP_RATIO = 10  # of the least contrast that counts, so that an overlay cannot dominate the phase correlation
MASK_DILATION = 7  # covers the band-pass filter's support, plus one pixel on each side

LOW_CONTRAST_SPREAD = 0.05  # between the 5th and 75th percentiles of luma, which a bright overlay barely moves
OVERLAY_SPREAD_COUNT = 4  # a level this many spreads from a low-contrast frame's median is treated as an overlay
MIN_BACKGROUND_CONTRAST = 0.0002  # twice the rounding error of 8-bit samples, after averaging and filtering
MIN_BACKGROUND_BLOCKS = 4
BACKGROUND_CUT_MARGIN = 0.1  # compression artifacts raise the distance between two backgrounds of the same shot
BAND_PASS_NOISE_GAIN = 0.356  # the L2 norm of the band-pass kernel
NORMAL_MEDIAN_DEVIATION = 0.6745  # the median absolute value of a standard normal variable

type FloatImage = NDArray[np.float32]
type Mask = NDArray[np.bool]


@dataclass(frozen=True)
class Background:
    """A low-contrast frame without its high-contrast parts, such as a night scene without its subtitles and logo."""

    detail: FloatImage
    """The band-passed thumbnail, (48, 64)."""
    is_visible: Mask
    """False near overlays and black bars."""
    min_contrast: float
    """The contrast below which a block cannot be distinguished from this frame's noise."""

    @staticmethod
    def from_luma(luma: FloatImage, detail: FloatImage) -> Background | None:
        """Return the background of `luma`, whose band-passed form is `detail`, or None if its contrast is not low."""
        low, median, high = np.percentile(luma, (5, 50, 75))
        spread = float(high - low)
        if spread >= LOW_CONTRAST_SPREAD:
            return None
        is_overlay = np.abs(luma - median) > OVERLAY_SPREAD_COUNT * max(spread, NOISE_LEVEL)
        is_visible = ~_dilate_mask(is_overlay | _find_bars(luma, MIN_BACKGROUND_CONTRAST))
        noise_contrast = BAND_PASS_NOISE_GAIN * _estimate_noise(luma, is_visible)
        return Background(detail, is_visible, max(2 * noise_contrast, MIN_BACKGROUND_CONTRAST))

    def compute_distance(self, other: Background) -> float | None:
        """Return the least block distance to `other`, in 0..1, or None if too few blocks rise above the noise."""
        is_visible = self.is_visible & other.is_visible
        min_contrast = max(self.min_contrast, other.min_contrast)
        matches = _match_at_global_shifts(self.detail * is_visible, other.detail * is_visible, min_contrast)
        unshifted = next(matches)
        if np.count_nonzero(unshifted.weights) < MIN_BACKGROUND_BLOCKS:
            return None
        return min(match.distance for match in (unshifted, *matches))


@dataclass(frozen=True)
class Thumbnail:
    """A frame's luma (green for RGB), reduced to what cut detection compares."""

    detail: FloatImage
    """The band-passed thumbnail, (48, 64). Unrelated shots often share low frequencies, such as sky above ground."""
    brightness: float
    """The mean level, in 0..1."""
    background: Background | None
    """None unless the frame has low contrast."""

    @staticmethod
    def from_frame(frame: vs.VideoFrame) -> Thumbnail:
        """Build the thumbnail of a `frame` of any size and format."""
        luma = _downscale_luma(frame)
        detail = 0.25 * luma + 0.75 * _box_blur(luma, 3) - _box_blur(luma, 5)
        # The edges of black bars stay in position through cuts and pans alike, so they are masked out.
        is_visible = ~_dilate_mask(_find_bars(luma, NOISE_LEVEL))
        return Thumbnail(detail * is_visible, float(luma.mean()), Background.from_luma(luma, detail))

    def is_similar(self, other: Thumbnail, threshold: float) -> bool:
        """Return whether the block distance to `other` is below `threshold` at any candidate global shift.

        A static overlay would outweigh a low-contrast scene, so there the backgrounds decide if they are conclusive.
        """
        first, second = self.detail, other.detail
        if self.background and other.background:
            distance = self.background.compute_distance(other.background)
            if distance is None:
                # Every row of a flat background resembles a black bar, so the bar mask would hide the overlays too.
                first, second = self.background.detail, other.background.detail
            elif distance < threshold:
                return True
            elif distance >= threshold + BACKGROUND_CUT_MARGIN:
                return False
        matches = _match_at_global_shifts(first, second, min_contrast=NOISE_LEVEL / 4)
        return any(match.distance < threshold for match in matches)


@dataclass(frozen=True)
class BlockMatch:
    """How well each block of one thumbnail is found in another. Both arrays have the shape (blocks,)."""

    correlations: FloatImage
    """The best normalized cross-correlation, in -1..1, which is independent of exposure."""
    weights: FloatImage
    """Zero for a block that holds only noise."""

    @property
    def distance(self) -> float:
        """1 minus the weighted median of `correlations`, clamped to 0..1; 0 if no block has any weight."""
        if not self.weights.any():
            return 0.0
        median = np.quantile(self.correlations, 0.5, weights=self.weights, method="inverted_cdf")
        return float(np.clip(1 - median, 0, 1))


def _downscale_luma(frame: vs.VideoFrame) -> FloatImage:
    """Return luma (green for RGB) as (48, 64) in 0..1, by averaging a fixed grid of samples."""
    format = frame.format
    plane = np.asarray(frame[1 if format.color_family == vs.RGB else 0])
    row_count = SUPERSAMPLING * THUMBNAIL_HEIGHT
    column_count = SUPERSAMPLING * THUMBNAIL_WIDTH
    rows = np.arange(row_count) * frame.height // row_count
    columns = np.arange(column_count) * frame.width // column_count
    samples = plane[rows].take(columns, axis=1).astype(np.float32)
    if format.sample_type == vs.INTEGER:
        samples /= 2**format.bits_per_sample - 1
    else:
        samples = np.nan_to_num(samples).clip(0, 1)
    row_sums = samples.reshape(THUMBNAIL_HEIGHT, SUPERSAMPLING, column_count).sum(axis=1)
    weights = np.full(SUPERSAMPLING, 1 / SUPERSAMPLING**2, np.float32)
    luma: FloatImage = row_sums.reshape(THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH, SUPERSAMPLING) @ weights
    return luma


@cache
def _build_box_filter(length: int, kernel_size: int) -> FloatImage:
    """Return the (length, length) matrix of a moving average with replicated edges."""
    source_indices = (np.arange(length)[:, None] + np.arange(kernel_size) - kernel_size // 2).clip(0, length - 1)
    return np.asarray(np.eye(length)[source_indices].mean(axis=1), np.float32)


def _box_blur(image: FloatImage, kernel_size: int) -> FloatImage:
    return _build_box_filter(THUMBNAIL_HEIGHT, kernel_size) @ image @ _build_box_filter(THUMBNAIL_WIDTH, kernel_size).T


def _dilate_mask(mask: Mask) -> Mask:
    return _box_blur(mask.astype(np.float32), MASK_DILATION) > 0


def _find_bars(luma: FloatImage, tolerance: float) -> Mask:
    """Return the mask of the rows and columns whose levels vary by less than `tolerance`."""
    return (np.ptp(luma, axis=1, keepdims=True) < tolerance) | (np.ptp(luma, axis=0) < tolerance)


def _estimate_noise(luma: FloatImage, is_visible: Mask) -> float:
    """Return the standard deviation of white noise in the visible part, from the median diagonal Haar coefficient."""
    coefficients = (luma[::2, ::2] - luma[1::2, ::2] - luma[::2, 1::2] + luma[1::2, 1::2]) / 2
    magnitudes = np.abs(coefficients[is_visible[::2, ::2]])
    return float(np.median(magnitudes)) / NORMAL_MEDIAN_DEVIATION if magnitudes.size else 0.0


def _estimate_global_shifts(first: FloatImage, second: FloatImage) -> Iterator[tuple[int, int]]:
    """Yield candidate (y, x) shifts from `first` to `second`: zero, and then the peak of their phase correlation.

    Zero comes first because it usually matches, and because the phase correlation is slower and can be wrong.
    """
    yield 0, 0
    padded_shape = 2 * THUMBNAIL_HEIGHT, 2 * THUMBNAIL_WIDTH
    spectrum = np.fft.rfft2(second, padded_shape) * np.fft.rfft2(first, padded_shape).conj()
    correlation = np.fft.irfft2(spectrum / (np.sqrt(np.abs(spectrum)) + 1e-9), padded_shape)
    correlation[np.ix_([-1, 0, 1], [-1, 0, 1])] = 0  # already searched, and where a static overlay has its peak
    peak_y, peak_x = np.unravel_index(np.fft.fftshift(correlation).argmax(), padded_shape)
    shift_y = int(peak_y) - THUMBNAIL_HEIGHT
    shift_x = int(peak_x) - THUMBNAIL_WIDTH
    # A spurious peak can lie where the frames barely overlap.
    if abs(shift_y) <= THUMBNAIL_HEIGHT // 3 and abs(shift_x) <= THUMBNAIL_WIDTH // 3:
        yield shift_y, shift_x


def _crop_to_overlap(image: FloatImage, shift_y: int, shift_x: int) -> FloatImage:
    """Return the part of `image` that stays inside the thumbnail when it moves by the shift."""
    rows = slice(max(-shift_y, 0), THUMBNAIL_HEIGHT - max(shift_y, 0))
    columns = slice(max(-shift_x, 0), THUMBNAIL_WIDTH - max(shift_x, 0))
    return image[rows, columns]


def _match_at_global_shifts(first: FloatImage, second: FloatImage, min_contrast: float) -> Iterator[BlockMatch]:
    limit = SHIFT_CLIP_RATIO * min_contrast
    for shift_y, shift_x in _estimate_global_shifts(first.clip(-limit, limit), second.clip(-limit, limit)):
        yield _match_blocks(first, second, shift_y, shift_x, min_contrast)


def _match_blocks(first: FloatImage, second: FloatImage, shift_y: int, shift_x: int, min_contrast: float) -> BlockMatch:
    """Search for each block of `first` in `second`, within `SEARCH_RADIUS` of the global shift."""
    first = _crop_to_overlap(first, shift_y, shift_x)
    second = np.pad(_crop_to_overlap(second, -shift_y, -shift_x), SEARCH_RADIUS)
    block_shape = BLOCK_SIZE, BLOCK_SIZE
    search_side = BLOCK_SIZE + 2 * SEARCH_RADIUS
    blocks = sliding_window_view(first, block_shape)[::BLOCK_SIZE, ::BLOCK_SIZE].reshape(-1, BLOCK_SIZE**2, 1)
    search_areas = sliding_window_view(second, (search_side, search_side))[::BLOCK_SIZE, ::BLOCK_SIZE]
    candidates = sliding_window_view(search_areas, block_shape, (2, 3)).reshape(len(blocks), -1, BLOCK_SIZE**2)

    block_norms = np.linalg.norm(blocks, axis=1)  # (blocks, 1)
    candidate_norms = np.sqrt(np.vecdot(candidates, candidates))  # (blocks, candidates)
    correlations = ((candidates @ blocks)[..., 0] / (block_norms * candidate_norms + 1e-9)).max(axis=1)
    # The weight grows with contrast up to a limit, so dark corners count little and a logo only by its area.
    center_norms = candidate_norms[:, candidate_norms.shape[1] // 2]
    contrasts = np.maximum(block_norms[:, 0], center_norms) / BLOCK_SIZE
    weights = (contrasts - min_contrast).clip(0, 4 * min_contrast)
    return BlockMatch(correlations, weights)
