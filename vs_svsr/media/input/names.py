"""What a file's name says about its stereo layout, its projection, and which eye it holds."""

import re
from dataclasses import dataclass
from pathlib import Path

from vs_svsr.layout import Layout
from vs_svsr.media.spatial import ProjectionKind

_SEPARATOR = r"[-_. ]?"
_MARK = re.compile(
    rf"""(?<![^\W_])
    (?P<prefix>3d)?
    (?:(?P<width_before>half|full|h|f){_SEPARATOR})?
    (?P<core>sbs|side{_SEPARATOR}by{_SEPARATOR}side|over{_SEPARATOR}under|top{_SEPARATOR}bottom|lr|rl|ou|tab|tb|bt|3d[hv])
    (?:{_SEPARATOR}(?P<width_after>half|full|f))?
    (?P<suffix>3d)?
    (?![^\W_])""",
    re.IGNORECASE | re.VERBOSE,
)
_SHORT_MARKS = {"lr", "rl", "ou", "tab", "tb", "bt"}
_ORDINARY_WORDS = {"ou", "tab", "fou"}
_STEREO_WORDS = r"3d|vr|stereo|(?:vr)?(?:180|360)"
_FORMAT_WORDS = r"\d{3,4}[pi]|\dk|[xh]\.?26[45]|hevc|avc|xvid|blu-?ray|\w*rip|web-?dl|remux|aac|e?ac3|dts"
_COLOR_STANDARD = re.compile(r"bt[-_. ](?:470|601|709|1886|2020|2100)(?!\d)", re.IGNORECASE)
_ANGLE = re.compile(
    r"(?<![^\W_])(?P<prefix>vr[-_. ]?|3d)?(?P<degrees>180|360)"
    r"(?P<suffix>x180|°|[-_. ]?(?:vr|deg(?:rees?)?))?(?![^\W_])",
    re.IGNORECASE,
)
_COUNTER_WORDS = (
    r"img|image|dsc[fn]?|mvi|vid|dji|hni|gopr|frame|f|take|shot|scene|part|pt|seg|segment|chunk|reel|"
    r"ep|episode|chapter|track|no|nr|number|day|xbox"
)
_PACKING_WORDS = r"3d[hv]?|stereo|[hf]?(?:sbs|lr|rl|tb|bt|ou)f?|equirect(?:angular)?"
_OTHER_PROJECTIONS = re.compile(r"fisheye|cube_?map|(?<![^\W_])eac(?![^\W_])", re.IGNORECASE)
_LEFT_EYE = re.compile(r"(?<![^\W_])(?:l|left)(?![^\W_])|(?<=\d)l$|^hr0$", re.IGNORECASE)
_ANY_EYE = re.compile(r"(?<![^\W_])(?:l|r|left|right)(?![^\W_])|(?<=\d)[lr]$|^hr[01]$", re.IGNORECASE)
_RIGHT_FOR_LEFT = {"l": "r", "left": "right", "hr0": "hr1"}


@dataclass(frozen=True)
class LayoutHint:
    """A layout as a tag or a name gives it, which may leave open whether the eyes are squeezed."""

    arrangement: Layout
    is_squeezed: bool | None = None
    is_right_first: bool = False


def parse_layout_hints(name: str) -> list[LayoutHint]:
    """Return the distinct layouts that the file name `name` gives. More than one means that the name is ambiguous."""
    hints = [_parse_mark(match) for match in _MARK.finditer(name) if _is_layout_mark(match)]
    merged = []
    for arrangement in dict.fromkeys(hint.arrangement for hint in hints):
        group = [hint for hint in hints if hint.arrangement is arrangement]
        is_right_first = any(hint.is_right_first for hint in group)
        stated = dict.fromkeys(hint.is_squeezed for hint in group if hint.is_squeezed is not None)
        merged += [LayoutHint(arrangement, is_squeezed, is_right_first) for is_squeezed in stated or [None]]
    return merged


def _parse_mark(match: re.Match[str]) -> LayoutHint:
    core = match["core"].lower()
    width = (match["width_before"] or match["width_after"] or "").lower()
    if core.startswith("3d") and not _ANGLE.search(match.string):  # beside an angle, 3dh and 3dv give only the axis
        width = "half"
    is_horizontal = core.startswith("s") or core in ("lr", "rl", "3dh")
    return LayoutHint(
        Layout.SBS if is_horizontal else Layout.TB, width[0] == "h" if width else None, core in ("rl", "bt")
    )


def _is_layout_mark(match: re.Match[str]) -> bool:
    """A short mark counts only where it cannot be an ordinary word, a release group, a unit or a color standard."""
    name, text = match.string, match[0]
    before, after = name[: match.start()], name[match.end() :]
    if text.lower() not in _SHORT_MARKS | _ORDINARY_WORDS:
        return True
    is_last = not re.search(r"[^\W_]", after)
    is_release_group = is_last and re.search(rf"(?:{_FORMAT_WORDS}|\d\.\d)-$", before, re.IGNORECASE)
    is_terabytes = text.lower() == "tb" and re.search(r"(?<!\w)\d{1,2} $", before)
    if is_release_group or is_terabytes or _COLOR_STANDARD.match(name, match.start()):
        return False
    if _is_beside(_STEREO_WORDS, before, after):
        return True
    is_emphasized = text.isupper() and (not name.isupper() or not before.endswith(" "))
    if text.lower() in _ORDINARY_WORDS and not is_emphasized:
        return False
    is_stereo_name = re.search(rf"(?<![^\W_])(?:{_STEREO_WORDS})(?![^\W_])", name, re.IGNORECASE)
    return is_last or _is_beside(_FORMAT_WORDS, before, after) or (is_emphasized and bool(is_stereo_name))


def _is_beside(words: str, before: str, after: str) -> bool:
    return bool(
        re.search(rf"(?<![^\W_])(?:{words})[\W_]+$", before, re.IGNORECASE)
        or re.match(rf"[\W_]+(?:{words})(?![^\W_])", after, re.IGNORECASE)
    )


def infer_projection(path: Path, frame_height: int, *, is_photo: bool = False) -> ProjectionKind | None:
    """Return the projection that a 180 or 360 in the name of `path` implies, unless it could mean something else."""
    name = path.name if path.is_dir() else path.stem
    angles = {match["degrees"] for match in _ANGLE.finditer(name) if _is_angle(match, path, frame_height, is_photo)}
    return ProjectionKind(angles.pop()) if len(angles) == 1 and not _OTHER_PROJECTIONS.search(name) else None


def _is_angle(match: re.Match[str], path: Path, frame_height: int, is_photo: bool) -> bool:
    """A number without "VR" or a unit counts only where it cannot be a resolution, a frame number or a counter."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    suffix, degrees = (match["suffix"] or "").lower(), int(match["degrees"])
    if match["prefix"] or suffix not in ("", "x180"):
        return True
    is_beside_packing = _is_beside(_PACKING_WORDS, before, after)
    if not is_beside_packing and (is_photo or not before.endswith("_")):
        return False
    is_resolution = degrees == frame_height or _is_beside(r"(?!19|20|2160)\d{3,4}|x", before, after)
    is_counter = _is_beside(_COUNTER_WORDS, before, "") or _is_beside(r"of[-_. ]?\d+", "", after)
    extension = path.name.removeprefix(match.string)
    neighbors = (path.with_name(f"{before}{degrees + step}{after}{extension}") for step in (-1, 1))
    return not (is_resolution or is_counter or any(neighbor.exists() for neighbor in neighbors))


def list_right_eye_stems(stem: str) -> list[str]:
    """Return the stems that the right eye's file could have, if `stem` names a left eye: `a_L` gives `a_r`."""
    return [
        stem[: match.start()] + _RIGHT_FOR_LEFT[match[0].lower()] + stem[match.end() :]
        for match in _LEFT_EYE.finditer(stem)
    ]


def remove_eye_mark(stem: str) -> str:
    """Return the name that both eyes' files share: `a_L` and `a_R` give `a`."""
    return _ANY_EYE.sub("", stem).strip("-_. ") or "stereo"


def has_eye_suffix(stem: str) -> bool:
    """Whether `stem` ends as one eye's file name does."""
    return bool(re.search(r"[-_](?:l|r|left|right)$", stem, re.IGNORECASE))
