"""Finding the files that make up each stereo video or photo."""

import glob
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from vs_svsr.errors import SvsrError
from vs_svsr.media.input.names import list_right_eye_stems, remove_eye_mark

IMAGE_SUFFIXES = frozenset(".bmp .jpeg .jpg .jps .mpo .png .pns .ppm .tif .tiff .webp".split())  # noqa: SIM905
VIDEO_SUFFIXES = frozenset(
    """.264 .265 .3g2 .3gp .asf .avi .divx .dv .f4v .flv .h264 .h265 .hevc .ivf .m2t .m2ts .m2v .m4v .mk3d .mkv .mod
    .mov .mp4 .mpeg .mpg .mts .mxf .nut .ogm .ogv .ssif .tod .ts .vob .webm .wmv .y4m""".split()  # noqa: SIM905
)
CAMERA_PHOTO = re.compile(r"(?:img|_?dsc[fn]?|p|pxl|dji|gopr|hni)_?\d.*\.jpe?g", re.IGNORECASE)


@dataclass(frozen=True)
class InputFiles:
    """One file, or one sequence of numbered images, for each eye. With no `right`, `left` holds both eyes."""

    left: tuple[Path, ...]
    right: tuple[Path, ...] = ()

    @property
    def path(self) -> Path:
        """The first file, which names the input in messages."""
        return self.left[0]

    @property
    def is_images(self) -> bool:
        """Whether the files are images: a photo, or a sequence."""
        return is_image(self.path)

    @property
    def is_photo(self) -> bool:
        """Whether the input is a single stereo image."""
        return self.is_images and len(self.left) == 1

    @property
    def is_script(self) -> bool:
        """Whether the input is a VapourSynth script."""
        return self.path.suffix.lower() == ".vpy"


@dataclass(frozen=True)
class SkippedPath:
    """A file or directory that `discover_inputs` could not use."""

    path: Path
    reason: str
    is_error: bool = True


def is_image(path: Path) -> bool:
    """Whether `path` has an image format's suffix."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort by name, comparing runs of digits as numbers, so that frame 9 precedes frame 10."""

    def get_key(path: Path) -> list[int | str]:
        parts = re.split(r"(\d+)", path.name.lower())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(paths, key=get_key)


def resolve_input(path: Path, right: Path | None = None) -> InputFiles:
    """Return the files that a command's INPUT and `--right` name."""
    path = path.expanduser().absolute()
    if right is None and path.is_dir():
        left_directory, right = _find_eye_directories(_list_visible(path))
        if left_directory is None or right is None:
            return InputFiles(_expand_path(path))
        path = left_directory
    return InputFiles(_expand_path(path), _expand_path(right.expanduser().absolute()) if right else ())


def _expand_path(path: Path) -> tuple[Path, ...]:
    """A file, the images in a directory, or the images that match a pattern such as frame%04d.png."""
    if path.is_file():
        return (path,)
    files: list[Path] = []
    if path.is_dir():
        files = [file for file in _list_visible(path) if is_image(file) and file.is_file()]
    elif pattern := re.fullmatch(r"(.*)%0?\d*d(.*)", path.name):
        prefix, suffix = pattern.groups()
        numbered = re.compile(rf"{re.escape(prefix)}\d+{re.escape(suffix)}")
        candidates = path.parent.glob(f"{glob.escape(prefix)}*")
        files = sort_naturally(file for file in candidates if numbered.fullmatch(file.name))
    if not files:
        raise SvsrError(f"{path} {'contains no images' if path.is_dir() else 'does not exist'}; check the path.")
    return tuple(files)


def discover_inputs(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[InputFiles | SkippedPath]:
    """Yield every input under `directory`, at any depth, and every visible file that is part of none."""
    if directory.resolve() in ancestors:  # a symbolic link to a parent
        return
    try:
        entries = _list_visible(directory)
        left, right = _find_eye_directories(entries)
        if left:
            yield from _pair_directories(left, right or left)
            entries = [entry for entry in entries if entry not in (left, right)]
    except OSError as error:
        yield SkippedPath(Path(error.filename or directory), f"cannot be listed ({error.strerror})")
        return
    subdirectories = [entry for entry in entries if entry.is_dir()]
    files = [entry for entry in entries if not entry.is_dir()]
    yield from _report_unsupported(files)
    yield from _pair_by_eye_marks([file for file in files if _is_media(file)])
    for subdirectory in subdirectories:
        yield from discover_inputs(subdirectory, ancestors | {directory.resolve()})


def _list_visible(directory: Path) -> list[Path]:
    return sort_naturally(path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _is_media(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and path.is_file()


def _report_unsupported(paths: Iterable[Path]) -> Iterator[SkippedPath]:
    return (SkippedPath(path, "is not a video or image file", is_error=False) for path in paths if not _is_media(path))


def _find_eye_directories(entries: Iterable[Path]) -> tuple[Path | None, Path | None]:
    by_name = {path.name.lower(): path for path in entries if path.name.lower() in ("left", "right") and path.is_dir()}
    return by_name.get("left"), by_name.get("right")


def _is_image_sequence(paths: list[Path]) -> bool:
    """Whether the names differ only in their numbers, and are not a still camera's."""
    patterns = {re.sub(r"\d+", "0", path.name.lower()) for path in paths}
    return len(patterns) == 1 and is_image(paths[0]) and not CAMERA_PHOTO.fullmatch(paths[0].name)


def _pair_directories(left_directory: Path, right_directory: Path) -> Iterator[InputFiles | SkippedPath]:
    """Pair the files of left/ and right/ by name, or by order if no name matches and their counts do."""
    left_entries, right_entries = _list_visible(left_directory), _list_visible(right_directory)
    yield from _report_unsupported(dict.fromkeys(left_entries + right_entries))
    lefts, rights = list(filter(_is_media, left_entries)), list(filter(_is_media, right_entries))
    if _is_image_sequence(lefts) and _is_image_sequence(rights):
        yield InputFiles(tuple(lefts), tuple(rights))
        return

    pairs: dict[Path, Path] = {}
    for get_key in (lambda path: path.name.lower()), (lambda path: remove_eye_mark(path.stem).lower()):
        paired_rights = set(pairs.values())
        unpaired = {get_key(path): path for path in rights if path not in paired_rights}
        for path in lefts:
            if path not in pairs and get_key(path) in unpaired:
                pairs[path] = unpaired.pop(get_key(path))
    if not pairs and len(lefts) == len(rights):
        pairs = dict(zip(lefts, rights, strict=True))
    yield from (InputFiles((left,), (right,)) for left, right in pairs.items())
    paired = {*pairs, *pairs.values()}
    for paths, other_directory in (lefts, right_directory), (rights, left_directory):
        reason = f"is unpaired: {other_directory} has no file of that name"
        yield from (SkippedPath(path, reason) for path in paths if path not in paired)


def _pair_by_eye_marks(files: list[Path]) -> Iterator[InputFiles]:
    by_name = {path.name.lower(): path for path in files}
    pairs = {}
    for path in files:
        for stem in list_right_eye_stems(path.stem):
            if right := by_name.get(f"{stem}{path.suffix}".lower()):
                pairs[path] = right
    rights = set(pairs.values())
    for path in files:
        if path not in rights:
            yield InputFiles((path,), (pairs[path],) if path in pairs else ())
