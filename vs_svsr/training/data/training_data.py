"""A run's photos and clips, and their split into training and validation sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vs_svsr.geometry import Size, ceil_div
from vs_svsr.training.data.sample import SampleSource
from vs_svsr.training.data.synthetic_scenes import SyntheticSceneSource
from vs_svsr.training.data.video_clips import VideoClip, VideoClipSource

MIN_ITEMS_TO_SPLIT = 10
MAX_VALIDATION_ITEMS = 20


def split_items[T](items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """Return the training and validation items. Validation gets the last 2%, up to `MAX_VALIDATION_ITEMS`.

    With fewer than `MIN_ITEMS_TO_SPLIT`, both sets contain every item.
    """
    if len(items) < MIN_ITEMS_TO_SPLIT:
        return items, items
    validation_count = min(ceil_div(len(items), 50), MAX_VALIDATION_ITEMS)
    return items[:-validation_count], items[-validation_count:]


@dataclass(frozen=True)
class TrainingData:
    """Monoscopic `photos` to render synthetic scenes from, and real stereo `clips`."""

    photos: Sequence[Path] = ()
    clips: Sequence[VideoClip] = ()

    def build_sources(
        self, max_patch_size: Size, max_scale: int, *, is_restoration: bool = False
    ) -> tuple[list[SampleSource], list[SampleSource]]:
        """Return the training sources and the validation sources: one for any photos, and one for any clips.

        Raise `SvsrError` if a photo is unreadable, or a clip is smaller than `max_patch_size` times `max_scale`.
        """

        def build_split_sources(photos: Sequence[Path], clips: Sequence[VideoClip]) -> list[SampleSource]:
            sources: list[SampleSource] = []
            if photos:
                sources.append(SyntheticSceneSource(photos, is_restoration=is_restoration))
            if clips:
                sources.append(VideoClipSource(clips, max_patch_size, max_scale))
            return sources

        training_photos, validation_photos = split_items(self.photos)
        training_clips, validation_clips = split_items(self.clips)
        training_sources = build_split_sources(training_photos, training_clips)
        return training_sources, build_split_sources(validation_photos, validation_clips)
