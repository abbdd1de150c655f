"""Reading and editing Matroska elements, where PyAV has no API for it."""

import io
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from vs_svsr.media.spatial import Projection, ProjectionKind

EBML, SEGMENT, INFO, TRACKS, CLUSTER = 0x1A45DFA3, 0x18538067, 0x1549A966, 0x1654AE6B, 0x1F43B675
TRACK_ENTRY, VIDEO, COLOR, STEREO_MODE, CRC_32, VOID = 0xAE, 0xE0, 0x55B0, 0x53B8, 0xBF, 0xEC
BLOCK_ADDITION_MAPPING, BLOCK_ADD_ID_TYPE, BLOCK_ADD_ID_EXTRA_DATA = 0x41E4, 0x41E7, 0x41ED
MAX_CLL, MAX_FALL, MASTERING_METADATA, PRIMARY_RED_X = 0x55BC, 0x55BD, 0x55D0, 0x55D1
MASTERING_PROPS = {0x55D7: "WhitePointX", 0x55D8: "WhitePointY", 0x55D9: "MaxLuminance", 0x55DA: "MinLuminance"}
PROJECTION, PROJECTION_TYPE, PROJECTION_PRIVATE, PROJECTION_POSE_YAW = 0x7670, 0x7671, 0x7672, 0x7673
PROJECTION_TYPES = {ProjectionKind.CUBE_MAP: 2, ProjectionKind.MESH: 3}  # the others are 1, equirectangular
TRACK_NAME = 0x536E
REWRITE_MARGIN = 4096  # bytes; rewriting widens the size field of each track, and of each child of the video track


def iter_elements(file: IO[bytes]) -> Iterator[tuple[int, int | None]]:
    """Yield each element's ID and size, with `file` at its content. The size is None in an unfinished stream."""

    def read_vint() -> tuple[int, int]:
        """A variable-length integer with its marker bit, and that bit."""
        first = file.read(1)
        length = 9 - first[0].bit_length() if first else 0
        return int.from_bytes(first + file.read(max(length - 1, 0))), 1 << 7 * length

    while element_id := read_vint()[0]:
        marked_size, marker = read_vint()
        size, start = marked_size - marker, file.tell()
        if size < 0 or marker > 1 << 56:  # a corrupt or truncated header
            return
        yield element_id, None if size == marker - 1 else size
        file.seek(start + size)


def read_declared_size(path: Path) -> int:
    """Return the file size that the Segment element declares."""
    with path.open("rb") as file:
        return next((file.tell() + (size or 0) for element_id, size in iter_elements(file) if element_id == SEGMENT), 0)


def read_block_addition_data(path: Path, mapping_type: bytes) -> bytes | None:
    """Return the extra data of the first block addition mapping whose type is the FourCC `mapping_type`, if any."""
    with path.open("rb") as file:
        next((size for element_id, size in iter_elements(file) if element_id == SEGMENT), None)
        tracks = next((file.read(size or 0) for element_id, size in iter_elements(file) if element_id == TRACKS), b"")
    entries = [content for child_id, content in _parse_children(tracks) if child_id == TRACK_ENTRY]
    for child_id, content in (child for entry in entries for child in _parse_children(entry)):
        mapping = dict(_parse_children(content)) if child_id == BLOCK_ADDITION_MAPPING else {}
        if mapping.get(BLOCK_ADD_ID_TYPE, b"").lstrip(b"\0") == mapping_type:
            return mapping.get(BLOCK_ADD_ID_EXTRA_DATA, b"")
    return None


def has_valid_checksums(path: Path) -> bool:
    """Whether the file is complete, and each top-level element matches the CRC-32 that FFmpeg's muxer gave it."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        if not any(
            element_id == SEGMENT and file.tell() + (size or 0) == file_size for element_id, size in iter_elements(file)
        ):
            return False
        end = 0
        for element_id, size in iter_elements(file):
            if (end := file.tell() + (size or 0)) > file_size:
                return False
            content = file.read(size or 0)
            if element_id != VOID and not content.startswith(_build_checksum(content[6:])):
                return False
    return end == file_size


def _build_checksum(content: bytes) -> bytes:
    return bytes([CRC_32, 0x84]) + zlib.crc32(content).to_bytes(4, "little")


def _parse_children(content: bytes) -> list[tuple[int, bytes]]:
    reader = io.BytesIO(content)
    return [(child_id, reader.read(min(size or 0, len(content)))) for child_id, size in iter_elements(reader)]


def build_element(element_id: int, value: bytes | int | float) -> bytes:
    """Serialize one element, with an 8-byte size."""
    content = value if isinstance(value, bytes) else struct.pack(">d" if isinstance(value, float) else ">Q", value)
    return element_id.to_bytes((element_id.bit_length() + 7) // 8) + (1 << 56 | len(content)).to_bytes(8) + content


def build_hdr_elements(props: Mapping[str, Any]) -> bytes:
    """Return the children of a Colour element for the HDR10 metadata in a frame's `props`."""
    values = {element_id: props.get(f"MasteringDisplay{name}") for element_id, name in MASTERING_PROPS.items()}
    for axis_index, axis in enumerate("XY"):
        for primary_index, value in enumerate(props.get(f"MasteringDisplayPrimaries{axis}", ())):
            values[PRIMARY_RED_X + 2 * primary_index + axis_index] = value
    display = b"".join(build_element(key, float(value)) for key, value in values.items() if value is not None)
    levels = {MAX_CLL: props.get("ContentLightLevelMax"), MAX_FALL: props.get("ContentLightLevelAverage")}
    light = b"".join(build_element(key, value) for key, value in levels.items() if value is not None)
    return light + (build_element(MASTERING_METADATA, display) if display else b"")


def _build_projection_element(projection: Projection) -> bytes:
    children = [
        build_element(PROJECTION_TYPE, PROJECTION_TYPES.get(projection.kind, 1)),
        build_element(PROJECTION_PRIVATE, projection.payload),
        *(build_element(PROJECTION_POSE_YAW + index, angle / 2**16) for index, angle in enumerate(projection.pose)),
    ]
    return build_element(PROJECTION, b"".join(children))


def _read_tracks(file: IO[bytes]) -> tuple[int, bytes]:
    """Return the offset and the content of the Tracks element. The content is empty if there is none."""
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if any(element_id == SEGMENT for element_id, _ in iter_elements(file)):
        start = file.tell()
        for element_id, size in iter_elements(file):
            if size is None or file.tell() + size > file_size:
                break
            if element_id == TRACKS:
                return start, file.read(size)
            start = file.tell() + size
    return 0, b""


def read_mesh_projection(path: Path, video_index: int) -> Projection | None:
    """Return the projection of a track, counted among the video tracks, if it is a mesh, which FFmpeg ignores."""
    with path.open("rb") as file:
        _, tracks = _read_tracks(file)
    entries = [dict(_parse_children(entry)) for child_id, entry in _parse_children(tracks) if child_id == TRACK_ENTRY]
    videos = [dict(_parse_children(entry[VIDEO])) for entry in entries if VIDEO in entry]
    if video_index >= len(videos):
        return None
    fields = dict(_parse_children(videos[video_index].get(PROJECTION, b"")))
    is_mesh = int.from_bytes(fields.get(PROJECTION_TYPE, b"")) == PROJECTION_TYPES[ProjectionKind.MESH]
    if not (is_mesh and fields.get(PROJECTION_PRIVATE)):
        return None
    pose = tuple(_parse_angle(fields.get(PROJECTION_POSE_YAW + index, b"")) for index in range(3))
    return Projection(ProjectionKind.MESH, fields[PROJECTION_PRIVATE], pose)


def _parse_angle(content: bytes) -> int:
    """Convert a float element in degrees to 16.16 fixed point. An absent or invalid angle is 0."""
    float_format = {4: ">f", 8: ">d"}.get(len(content))
    degrees: float = struct.unpack(float_format, content)[0] if float_format else 0.0
    return round(degrees * 2**16) if abs(degrees) <= 360 else 0


def pad_track_name(name: str, projection: Projection) -> str:
    """Return a track name that reserves the bytes that `write_projection` needs, so that no cluster has to move."""
    return name + " " * (len(projection.payload) + REWRITE_MARGIN) if projection.payload else name


def write_projection(path: Path, projection: Projection) -> None:
    """Give the first track a Projection element, in the place of the padding that `pad_track_name` added."""
    if not projection.payload:
        return
    padding = pad_track_name("", projection).encode()

    def rewrite_entry_child(element_id: int, content: bytes) -> bytes:
        if element_id == TRACK_NAME:
            name = content.removesuffix(padding)
            return build_element(TRACK_NAME, name) if name else b""
        if element_id == VIDEO:  # FFmpeg stores a rotation as a Projection, and there can be only one
            children = [build_element(*child) for child in _parse_children(content) if child[0] != PROJECTION]
            content = b"".join(children) + _build_projection_element(projection)
        return build_element(element_id, content)

    with path.open("rb+") as file:
        start, content = _read_tracks(file)
        available_size = file.tell() - start
        entries = [entry for child_id, entry in _parse_children(content) if child_id == TRACK_ENTRY]
        entries[0] = b"".join(rewrite_entry_child(*child) for child in _parse_children(entries[0]))
        content = b"".join(build_element(TRACK_ENTRY, entry) for entry in entries)
        tracks = build_element(TRACKS, _build_checksum(content) + content)
        void_size = available_size - len(tracks) - len(build_element(VOID, b""))
        if void_size < 0:
            raise ValueError(f"the Tracks element of {path} lacks {-void_size} bytes for the projection")
        file.seek(start)
        file.write(tracks + build_element(VOID, bytes(void_size)))


def add_color_elements(path: Path, color: bytes, *, keep_stereo_mode: bool = True) -> io.BytesIO:
    """Return the headers and first cluster of `path`, with `color` appended to each Colour element."""
    dropped_ids = {CRC_32} if keep_stereo_mode else {CRC_32, STEREO_MODE}

    def rewrite(element_id: int, content: bytes) -> bytes:
        if element_id not in (TRACKS, TRACK_ENTRY, VIDEO, COLOR):
            return build_element(element_id, content)
        children = _parse_children(content)
        if element_id == VIDEO and COLOR not in dict(children):
            children.append((COLOR, b""))
        rewritten = b"".join(rewrite(*child) for child in children if child[0] not in dropped_ids)
        return build_element(element_id, rewritten + color if element_id == COLOR else rewritten)

    with path.open("rb") as file:
        top_level = iter_elements(file)
        header = build_element(EBML, file.read(next(top_level)[1] or 0))
        next(top_level)
        body = b""
        for element_id, size in iter_elements(file):
            if element_id in (INFO, TRACKS, CLUSTER):
                body += rewrite(element_id, file.read(size or 0))
            if element_id == CLUSTER:
                break
    return io.BytesIO(header + build_element(SEGMENT, body))
