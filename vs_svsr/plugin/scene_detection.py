"""Detecting cuts, from a frame's scene change props or else by comparing thumbnails."""

from collections.abc import Callable, Sequence

import vapoursynth as vs

from vs_svsr.plugin.thumbnails import Thumbnail

DEFAULT_THRESHOLD = 0.45
MIN_FLASH_BRIGHTNESS = 0.1  # above both adjacent frames, as a fraction of the sample range

type PairGetter = Callable[[int], Sequence[vs.VideoFrame]]
"""Returns the frames of the eyes at a frame index, the left eye first."""


class SceneDetector:
    """Finds which frames belong to the same shot. Each decision uses only nearby frames, so seeking changes none."""

    def __init__(self, frame_count: int, threshold: float | None) -> None:
        """`threshold` is the block distance, in 0..1, from which two frames count as a cut; None for the default."""
        self.frame_count = frame_count
        self.threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        self._shot_starts: dict[int, bool] = {}
        self._thumbnails: dict[int, Thumbnail] = {}

    def get_window(self, n: int, radius: int, get_pair: PairGetter) -> list[int]:
        """Return the indices n ± `radius`, with `n` substituted for each that is outside the clip or `n`'s shot.

        `get_pair` is called with indices within n ± (`radius` + 1).
        """
        cached_indices = range(n - 4 * radius, n + 4 * radius + 1)
        self._shot_starts = {index: value for index, value in self._shot_starts.items() if index in cached_indices}
        self._thumbnails = {index: value for index, value in self._thumbnails.items() if index in cached_indices}

        first_index = n
        while first_index > n - radius and not self._is_shot_start(first_index, get_pair):
            first_index -= 1
        last_index = n
        while last_index < n + radius and not self._is_shot_start(last_index + 1, get_pair):
            last_index += 1
        return [index if first_index <= index <= last_index else n for index in range(n - radius, n + radius + 1)]

    def _is_shot_start(self, index: int, get_pair: PairGetter) -> bool:
        if not 0 < index < self.frame_count:
            return True
        if index not in self._shot_starts:
            self._shot_starts[index] = self._detect_cut_before(index, get_pair)
        return self._shot_starts[index]

    def _detect_cut_before(self, index: int, get_pair: PairGetter) -> bool:
        flags = [frame.props.get("_SceneChangeNext") for frame in get_pair(index - 1)]
        flags += [frame.props.get("_SceneChangePrev") for frame in get_pair(index)]
        if any(flag is not None for flag in flags):
            return any(flags)
        if self._is_similar(index - 1, index, get_pair):
            return False
        return not (self._is_flash(index, get_pair) or self._is_flash(index - 1, get_pair))

    def _is_similar(self, first_index: int, second_index: int, get_pair: PairGetter) -> bool:
        if self.threshold >= 1:
            return True
        first = self._get_thumbnail(first_index, get_pair)
        second = self._get_thumbnail(second_index, get_pair)
        return first.is_similar(second, self.threshold)

    def _is_flash(self, index: int, get_pair: PairGetter) -> bool:
        """Return whether frame `index` is much brighter than both adjacent frames, and those two are similar."""
        if not 0 < index < self.frame_count - 1:
            return False
        previous, current, following = (self._get_thumbnail(index + offset, get_pair) for offset in (-1, 0, 1))
        is_brighter = current.brightness > max(previous.brightness, following.brightness) + MIN_FLASH_BRIGHTNESS
        return is_brighter and self._is_similar(index - 1, index + 1, get_pair)

    def _get_thumbnail(self, index: int, get_pair: PairGetter) -> Thumbnail:
        if index not in self._thumbnails:
            self._thumbnails[index] = Thumbnail.from_frame(get_pair(index)[0])
        return self._thumbnails[index]
