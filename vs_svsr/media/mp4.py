"""Reading and extending the sample entries of an MP4 or QuickTime file, where PyAV has no API for it.

Only box headers and the requested boxes are read, so memory does not depend on the file's size.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

VIDEO_HANDLER, AUDIO_HANDLER = b"vide", b"soun"
VERSION_0 = bytes(4)  # the version and flags with which a full box starts
VIDEO_FIELDS_SIZE = 78
AUDIO_FIELDS_SIZES = {0: 28, 1: 44, 2: 64}  # by the version of QuickTime's sound description
MAX_BOX_SIZE = 2**24  # of a box that is read; a camera's mesh is under 100 kB
COPY_BLOCK_SIZE = 2**20


@dataclass(frozen=True)
class Box:
    """A box's type, and its offsets in the file."""

    type: bytes
    start: int
    content_start: int
    end: int


@dataclass(frozen=True)
class SampleEntry:
    """The first sample entry of a video or audio track."""

    track_id: int
    handler: bytes
    ancestry: tuple[Box, ...]
    """The boxes from `moov` down to the entry itself."""
    children_start: int

    def list_children(self, file: IO[bytes]) -> list[Box]:
        """Return the boxes that follow the entry's fixed fields."""
        return list(iter_boxes(file, self.children_start, self.ancestry[-1].end))


def build_box(box_type: bytes, *contents: bytes) -> bytes:
    """Serialize one box whose content is the concatenation of `contents`."""
    content = b"".join(contents)
    return (8 + len(content)).to_bytes(4) + box_type + content


def iter_boxes(file: IO[bytes], start: int, end: int) -> Iterator[Box]:
    """Yield the boxes between the offsets `start` and `end`, up to the first whose size is invalid."""
    while start + 8 <= end:
        file.seek(start)
        header = file.read(16)
        size, header_size = int.from_bytes(header[:4]), 8
        if size == 1:
            size, header_size = int.from_bytes(header[8:]), 16
        elif size == 0:  # the last box may extend to the end
            size = end - start
        if not header_size <= size <= end - start:
            return
        yield Box(header[4:8], start, start + header_size, start + size)
        start += size


def parse_boxes(data: bytes) -> dict[bytes, bytes]:
    """Return the content of each box in `data`, by type."""
    return {box.type: data[box.content_start : box.end] for box in iter_boxes(io.BytesIO(data), 0, len(data))}


def _read_content(file: IO[bytes], box: Box, max_size: int) -> bytes:
    file.seek(box.content_start)
    return file.read(min(box.end - box.content_start, max_size))


def _find_path(file: IO[bytes], parent: Box, *box_types: bytes) -> list[Box]:
    """Return the nested boxes of `box_types` below `parent`, or an empty list if one is missing."""
    path = [parent]
    for box_type in box_types:
        children = iter_boxes(file, path[-1].content_start, path[-1].end)
        if not (child := next((box for box in children if box.type == box_type), None)):
            return []
        path.append(child)
    return path[1:]


def list_sample_entries(file: IO[bytes]) -> list[SampleEntry]:
    """Return the entry of each video and audio track, in the file's order. A file of another format has none."""
    movie_path = _find_path(file, Box(b"", 0, 0, file.seek(0, io.SEEK_END)), b"moov")
    entries = [
        _find_sample_entry(file, movie, track)
        for movie in movie_path
        for track in iter_boxes(file, movie.content_start, movie.end)
        if track.type == b"trak"
    ]
    return [entry for entry in entries if entry]


def _find_sample_entry(file: IO[bytes], movie: Box, track: Box) -> SampleEntry | None:
    header_path = _find_path(file, track, b"tkhd")
    handler_path = _find_path(file, track, b"mdia", b"hdlr")
    description_path = _find_path(file, track, b"mdia", b"minf", b"stbl", b"stsd")
    if not (header_path and handler_path and description_path):
        return None
    description = description_path[-1]
    entry = next(iter_boxes(file, description.content_start + 8, description.end), None)
    handler = _read_content(file, handler_path[-1], 12)[8:]
    if not entry or handler not in (VIDEO_HANDLER, AUDIO_HANDLER):
        return None

    header = _read_content(file, header_path[-1], 24)
    track_id = int.from_bytes(header[20:24] if header.startswith(b"\1") else header[12:16])
    fields_size = VIDEO_FIELDS_SIZE
    if handler == AUDIO_HANDLER:
        # ISO's version 1 entry, which is in a version 1 `stsd`, has no more fields than version 0.
        is_iso_entry = _read_content(file, description, 1) == b"\1"
        version = 0 if is_iso_entry else int.from_bytes(_read_content(file, entry, 10)[8:])
        fields_size = AUDIO_FIELDS_SIZES.get(version, AUDIO_FIELDS_SIZES[0])
    return SampleEntry(track_id, handler, (movie, track, *description_path, entry), entry.content_start + fields_size)


def read_entry_boxes(path: Path, track_id: int) -> dict[bytes, bytes]:
    """Return the content of each box in a track's sample entry, by type. The type of a `uuid` box is its UUID."""
    boxes = {}
    with path.open("rb") as file:
        for entry in list_sample_entries(file):
            for box in entry.list_children(file) if entry.track_id == track_id else ():
                if box.end - box.content_start > MAX_BOX_SIZE:
                    continue
                content = _read_content(file, box, MAX_BOX_SIZE)
                if box.type == b"uuid":
                    boxes[content[:16]] = content[16:]
                else:
                    boxes[box.type] = content
    return boxes


def append_entry_boxes(path: Path, handler: bytes, track_index: int, boxes: bytes) -> None:
    """Append the serialized `boxes` to the sample entry of one track, counted among those of `handler`.

    The `moov` box must be the file's last, as FFmpeg writes it, so that no sample's offset changes.
    """
    with path.open("rb+") as file:
        entry = [entry for entry in list_sample_entries(file) if entry.handler == handler][track_index]
        if entry.ancestry[0].end != file.seek(0, io.SEEK_END):
            raise ValueError(f"the moov box of {path} is not its last box")
        # QuickTime may end an entry with four zero bytes, after which no reader looks for a box.
        offset = max((box.end for box in entry.list_children(file)), default=entry.children_start)
        _insert_bytes(file, offset, boxes)
        for box in entry.ancestry:
            is_large = box.content_start - box.start == 16
            file.seek(box.start + 8 if is_large else box.start)
            file.write((box.end - box.start + len(boxes)).to_bytes(8 if is_large else 4))


def _insert_bytes(file: IO[bytes], offset: int, data: bytes) -> None:
    """Move all that follows `offset` toward the end, a block at a time, and write `data` into the gap."""
    for block_end in range(file.seek(0, io.SEEK_END), offset, -COPY_BLOCK_SIZE):
        block_start = file.seek(max(block_end - COPY_BLOCK_SIZE, offset))
        block = file.read(block_end - block_start)
        file.seek(block_start + len(data))
        file.write(block)
    file.seek(offset)
    file.write(data)
