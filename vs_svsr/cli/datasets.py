"""Loading the files that train and eval are given, as photos and clips."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
from numpy.typing import NDArray

from vs_svsr.errors import SvsrError
from vs_svsr.images import read_image
from vs_svsr.layout import Layout
from vs_svsr.media.arrays import clips_to_array, convert_to_rgb
from vs_svsr.media.input.decoding import Eyes
from vs_svsr.media.input.discovery import InputFiles, SkippedPath, discover_inputs, resolve_input
from vs_svsr.media.input.names import has_eye_suffix
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.input.probe import StereoInput, UnknownLayoutError, probe_input
from vs_svsr.media.input.source import open_source, reopen_eyes
from vs_svsr.training.data.training_data import TrainingData
from vs_svsr.training.data.video_clips import VideoClip

MAX_OPEN_CLIPS = 8  # each holds decoders and their frames
STEREO_PHOTO_SUFFIXES = ".jps", ".mpo", ".pns"
DOWNSCALED_COPY_STEMS = "lr0", "lr1"  # the papers' test sets keep them beside the ground truth


def load_dataset(paths: Sequence[Path], overrides: InputOverrides, temp_directory: Path) -> TrainingData:
    """Open every input now, so that a bad file stops the command before the work and not hours into it."""
    inputs = [files for path in paths for files in _find_inputs(path)]
    paired_directories = {files.path.parent for files in inputs if files.right}
    photos, clips = [], []
    for files in inputs:
        if not files.right and files.path.parent in paired_directories and has_eye_suffix(files.path.stem):
            raise SvsrError(f"{files.path} has no other eye beside it; add that file, or remove this one.")
        if files.is_photo and not files.right and files.path.suffix.lower() not in STEREO_PHOTO_SUFFIXES:
            photos.append(files.path)
        else:
            clips.append(_open_clip(_probe_footage(files, overrides), Path(mkdtemp(dir=temp_directory))))
    return TrainingData(photos, clips)


def _find_inputs(path: Path) -> list[InputFiles]:
    path, inputs = path.expanduser().absolute(), []
    for entry in discover_inputs(path) if path.is_dir() else [resolve_input(path)]:
        if isinstance(entry, SkippedPath):
            if entry.is_error:
                raise SvsrError(f"{entry.path} {entry.reason}; correct or remove it.")
        elif entry.path.stem not in DOWNSCALED_COPY_STEMS:
            inputs.append(entry)
    if not inputs:
        raise SvsrError(f"{path} contains no images or videos; give a directory of photos or of stereo footage.")
    return inputs


def _probe_footage(files: InputFiles, overrides: InputOverrides) -> StereoInput:
    try:
        return probe_input(files, overrides)
    except UnknownLayoutError as error:
        if error.size.width < 3 * error.size.height:
            raise
        return probe_input(files, replace(overrides, layout=Layout.SBS))  # as a ZED camera records SVSR-Set


def _open_clip(stereo: StereoInput, directory: Path) -> VideoClip:
    files = stereo.files
    if len(files.left) > 1:
        for path in files.left + files.right:
            if read_image(path).size != stereo.video.size:
                raise SvsrError(f"{path} differs in size from {files.path.name}; make the frames match.")
    frame_indices = open_source(stereo, directory).frame_indices

    def open_eyes() -> Eyes:
        return reopen_eyes(stereo, directory, frame_indices)

    def read_frames(start: int, stop: int) -> NDArray[np.uint8]:
        return clips_to_array(*(convert_to_rgb(eye[start:stop]) for eye in _call_cached(open_eyes)))

    return VideoClip(str(files.path), frame_indices.shape[1], stereo.eye_size, read_frames)


@lru_cache(MAX_OPEN_CLIPS)
def _call_cached(open_eyes: Callable[[], Eyes]) -> Eyes:
    return open_eyes()
