"""Parsing H.264 NAL units, as far as is needed to find the frames of an MVC stream."""

from collections.abc import Iterator
from dataclasses import dataclass

SLICE, IDR_SLICE, SPS, PPS, DELIMITER, SUBSET_SPS, DEPENDENT_SLICE = 1, 5, 7, 8, 9, 15, 20  # nal_unit_type
START_CODE = b"\0\0\1"
HIGH_PROFILES = 44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244  # their SPS has a chroma format


def get_nal_type(unit: bytes) -> int:
    """Return the nal_unit_type of a NAL unit without a prefix."""
    return unit[0] & 31


def get_length_size(extradata: bytes) -> int | None:
    """Return the size of each NAL unit's length prefix in a stream with this `extradata`, or None for Annex B."""
    return extradata[4] % 4 + 1 if len(extradata) > 4 and extradata[0] == 1 else None


def join_annex_b(units: list[bytes]) -> bytes:
    """Return NAL units as an Annex B byte stream."""
    return b"".join(b"\0" + START_CODE + unit for unit in units)


def iter_parameter_sets(record: bytes) -> Iterator[bytes]:
    """Yield the sequence and picture parameter sets in an `avcC` or `mvcC` configuration record."""
    offset = 5
    for count_mask in 0x1F, 0xFF:
        count = int.from_bytes(record[offset : offset + 1]) & count_mask
        offset += 1
        for _ in range(count):
            start = offset + 2
            offset = start + int.from_bytes(record[offset:start])
            if unit := record[start:offset]:
                yield unit


def is_picture_start(unit: bytes) -> bool:
    """Whether `unit` is the first slice of a frame or field of the base view: its first_mb_in_slice is 0."""
    return get_nal_type(unit) in (SLICE, IDR_SLICE) and unit[1:2] >= b"\x80"


def is_anchor_slice(unit: bytes) -> bool:
    """Whether `unit` is a dependent slice with anchor_pic_flag, at whose picture decoding of both views can start."""
    return get_nal_type(unit) == DEPENDENT_SLICE and len(unit) > 3 and bool(unit[3] & 4)


class _BitReader:
    """Reads the payload of a NAL unit. Past its end, every bit is 1, so that a truncated unit needs no handling."""

    def __init__(self, unit: bytes) -> None:
        self._bits = (byte >> shift & 1 for byte in unit[1:].replace(b"\0\0\3", b"\0\0") for shift in range(7, -1, -1))

    def read_bits(self, count: int) -> int:
        value = 0
        for _ in range(count):
            value = value << 1 | next(self._bits, 1)
        return value

    def read_unsigned(self) -> int:
        """An Exp-Golomb code."""
        zero_count = 0
        while not self.read_bits(1):
            zero_count += 1
        return (1 << zero_count) - 1 + self.read_bits(zero_count)

    def read_signed(self) -> int:
        code = self.read_unsigned()
        return (code + 1) // 2 if code % 2 else -code // 2


@dataclass(frozen=True)
class SequenceInfo:
    """The fields of a sequence parameter set that determine how a slice header starts."""

    frame_number_bits: int = 4
    is_frame_only: bool = True


def parse_sps(unit: bytes) -> SequenceInfo:
    """Parse a sequence parameter set up to frame_mbs_only_flag (H.264, 7.3.2.1.1)."""
    reader = _BitReader(unit)
    profile = reader.read_bits(24) >> 16
    reader.read_unsigned()  # seq_parameter_set_id
    if profile in HIGH_PROFILES:
        is_444 = reader.read_unsigned() == 3
        reader.read_bits(1 if is_444 else 0)  # separate_colour_plane_flag
        reader.read_unsigned()  # bit_depth_luma_minus8
        reader.read_unsigned()  # bit_depth_chroma_minus8
        reader.read_bits(1)  # qpprime_y_zero_transform_bypass_flag
        if reader.read_bits(1):
            _skip_scaling_lists(reader, 12 if is_444 else 8)
    frame_number_bits = min(reader.read_unsigned() + 4, 16)
    order_count_type = reader.read_unsigned()
    if order_count_type == 0:
        reader.read_unsigned()  # log2_max_pic_order_cnt_lsb_minus4
    elif order_count_type == 1:
        reader.read_bits(1)  # delta_pic_order_always_zero_flag
        reader.read_signed()  # offset_for_non_ref_pic
        reader.read_signed()  # offset_for_top_to_bottom_field
        for _ in range(min(reader.read_unsigned(), 255)):
            reader.read_signed()  # offset_for_ref_frame
    reader.read_unsigned()  # max_num_ref_frames
    reader.read_bits(1)  # gaps_in_frame_num_value_allowed_flag
    reader.read_unsigned()  # pic_width_in_mbs_minus1
    reader.read_unsigned()  # pic_height_in_map_units_minus1
    return SequenceInfo(frame_number_bits, bool(reader.read_bits(1)))


def _skip_scaling_lists(reader: _BitReader, list_count: int) -> None:
    for list_index in range(list_count):
        if reader.read_bits(1):
            scale = 8
            for _ in range(16 if list_index < 6 else 64):
                scale = (scale + reader.read_signed()) % 256
                if not scale:
                    break


@dataclass(frozen=True)
class Field:
    """The identity of a field picture. The two fields of a frame differ only in `is_bottom`."""

    frame_number: int
    is_bottom: bool


def parse_field(unit: bytes, sequence: SequenceInfo) -> Field | None:
    """Return the field to which the base-view slice `unit` belongs, or None if it belongs to a frame."""
    if sequence.is_frame_only:
        return None
    reader = _BitReader(unit[:32])
    for _ in range(3):  # first_mb_in_slice, slice_type, pic_parameter_set_id
        reader.read_unsigned()
    frame_number = reader.read_bits(sequence.frame_number_bits)
    return Field(frame_number, bool(reader.read_bits(1))) if reader.read_bits(1) else None
