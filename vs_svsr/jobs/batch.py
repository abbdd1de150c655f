"""Mapping a directory of inputs to a directory of outputs."""

from collections import Counter
from pathlib import Path

from vs_svsr.errors import SvsrError
from vs_svsr.media.input.discovery import InputFiles, SkippedPath, discover_inputs
from vs_svsr.media.input.names import remove_eye_mark

OUTPUT_SUFFIXES = {
    **dict.fromkeys([".mp4", ".m4v", ".mov"], ".mp4"),
    **dict.fromkeys([".jpg", ".jpeg", ".mpo"], ".jpg"),
    ".jps": ".jps",
}


def plan_batch(
    input_directory: Path, output_directory: Path, video_suffix: str = ".mkv"
) -> tuple[dict[InputFiles, Path], list[SkippedPath]]:
    """Return each input with its output, at the same relative path, and the paths that are part of no input.

    `video_suffix` is for the videos whose own suffix is not in `OUTPUT_SUFFIXES`.
    """
    input_directory, output_directory = input_directory.resolve(), output_directory.resolve()
    if input_directory.is_relative_to(output_directory):
        raise SvsrError(f"{output_directory} contains the input directory; write to another directory.")
    entries = [entry for entry in discover_inputs(input_directory) if not entry.path.is_relative_to(output_directory)]
    inputs = [entry for entry in entries if isinstance(entry, InputFiles)]
    skipped = [entry for entry in entries if isinstance(entry, SkippedPath)]
    if not inputs and not any(entry.is_error for entry in skipped):
        raise SvsrError(f"{input_directory} contains no videos or images; check the path.")

    outputs = {files: output_directory / _name_output(files, input_directory, video_suffix) for files in inputs}
    name_counts = Counter(str(path).lower() for path in outputs.values())
    for files, path in outputs.items():
        if name_counts[str(path).lower()] > 1:  # film.avi and film.mkv would both be film.mkv
            outputs[files] = path.with_stem(files.path.name)
    return outputs, skipped


def _name_output(files: InputFiles, input_directory: Path, video_suffix: str) -> Path:
    is_sequence = len(files.left) > 1
    relative_path = (files.path.parent if is_sequence else files.path).relative_to(input_directory)
    default_suffix = ".png" if files.is_photo else video_suffix
    suffix = default_suffix if is_sequence else OUTPUT_SUFFIXES.get(files.path.suffix.lower(), default_suffix)
    stem = remove_eye_mark(relative_path.stem) if files.right else relative_path.stem
    return relative_path.with_name(stem + suffix)
