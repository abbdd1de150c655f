"""Parsing and editing H.264, HEVC and AV1 packets, where PyAV has no API for it."""

import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any

from vs_svsr.layout import Layout

FRAME_PACKING_TYPES = {Layout.ROWS: 2, Layout.SBS: 3, Layout.TB: 4, Layout.FRAMES: 5}
FRAME_PACKING_SEI = bytes([6, 45])  # the NAL header and the payload type; x264 writes one payload in each NAL unit
MASTERING_DISPLAY_SEI, CONTENT_LIGHT_SEI = 137, 144
SEI_NAL_HEADERS = {"h264": bytes([6]), "hevc": bytes([39 << 1, 1])}
OBU_SEQUENCE_HEADER, OBU_METADATA, OBU_HAS_SIZE, OBU_HAS_EXTENSION = 1, 5, 2, 4
CONTENT_LIGHT_METADATA, MASTERING_DISPLAY_METADATA = 1, 2
TRAILING_BITS = b"\x80"


def iter_nal_units(packet: bytes, length_size: int | None = 4) -> Iterator[bytes]:
    """Yield each NAL unit without its prefix: a length of `length_size` bytes, or with None an Annex B start code."""
    if length_size is None:
        # A NAL unit never ends in a zero byte, so those before a start code are padding.
        yield from filter(None, (unit.rstrip(b"\0") for unit in packet.split(b"\0\0\1")[1:]))
        return
    offset = 0
    while offset + length_size < len(packet):
        start = offset + length_size
        offset = start + int.from_bytes(packet[offset:start])
        if offset > start:
            yield packet[start:offset]


def _join_nal_units(units: list[bytes]) -> bytes:
    return b"".join(len(unit).to_bytes(4) + unit for unit in units)


def remove_frame_packing_sei(packet: bytes) -> bytes:
    """Return an H.264 packet from Matroska without x264's frame-packing SEI. Other SEI messages stay."""
    return _join_nal_units([unit for unit in iter_nal_units(packet) if not unit.startswith(FRAME_PACKING_SEI)])


def insert_alternation_sei(packet: bytes, codec: str, *, is_left_eye: bool) -> bytes:
    """Return an "h264" or "hevc" packet from Matroska with a frame-packing SEI for alternating frames added."""
    fields = 1 << 31 | FRAME_PACKING_TYPES[Layout.FRAMES] << 23 | 1 << 16  # ID 0, the type, and "frame 0 is left"
    if is_left_eye:
        fields |= 1 << 12  # current_frame_is_frame0_flag
    if codec == "h264":
        fields |= 1 << 1  # a repetition period of 0, where HEVC has a cleared persistence flag
    units = list(iter_nal_units(packet))
    index = next(index for index, unit in enumerate(units) if _is_slice(unit, codec))
    units.insert(index, _build_sei(codec, FRAME_PACKING_SEI[1], fields.to_bytes(4)))
    return _join_nal_units(units)


def insert_hdr10_metadata(packet: bytes, codec: str, props: Mapping[str, Any]) -> bytes:
    """Return a key frame from Matroska with the mastering display and content light level in `props` added.

    `codec` is "h264", "hevc" or "av1", and `props` are VapourSynth frame props.
    """
    if codec == "av1":
        display = _pack_mastering_display(props, (0, 1, 2), 2**16, (2**8, 2**14))
        payloads = {MASTERING_DISPLAY_METADATA: display, CONTENT_LIGHT_METADATA: _pack_content_light(props)}
        obus = [_build_metadata_obu(kind, payload) for kind, payload in payloads.items() if payload]
        offset = _find_sequence_header_end(packet)
        return packet[:offset] + b"".join(obus) + packet[offset:]

    display = _pack_mastering_display(props, (1, 2, 0), 50_000, (10_000, 10_000))
    payloads = {MASTERING_DISPLAY_SEI: display, CONTENT_LIGHT_SEI: _pack_content_light(props)}
    units = list(iter_nal_units(packet))
    index = next(index for index, unit in enumerate(units) if _is_slice(unit, codec))
    units[index:index] = [_build_sei(codec, kind, payload) for kind, payload in payloads.items() if payload]
    return _join_nal_units(units)


def _pack_mastering_display(
    props: Mapping[str, Any], primary_order: tuple[int, ...], chromaticity_scale: int, luminance_scales: tuple[int, int]
) -> bytes:
    """SMPTE ST 2086 in fixed point. The codecs differ in the order of the primaries and in the scales."""
    display = {name.removeprefix("MasteringDisplay"): value for name, value in props.items()}
    if "PrimariesX" not in display or "MaxLuminance" not in display:
        return b""
    coordinates = [display[f"Primaries{axis}"][index] for index in primary_order for axis in "XY"]
    coordinates += [display["WhitePointX"], display["WhitePointY"]]
    luminances = zip((display["MaxLuminance"], display["MinLuminance"]), luminance_scales, strict=True)
    return struct.pack(
        ">8H2I",
        *(min(round(value * chromaticity_scale), 2**16 - 1) for value in coordinates),
        *(min(round(value * scale), 2**32 - 1) for value, scale in luminances),
    )


def _pack_content_light(props: Mapping[str, Any]) -> bytes:
    if "ContentLightLevelMax" not in props:
        return b""
    levels = props["ContentLightLevelMax"], props.get("ContentLightLevelAverage", 0)
    return struct.pack(">2H", *(min(level, 2**16 - 1) for level in levels))


def _is_slice(unit: bytes, codec: str) -> bool:
    return unit[0] >> 1 < 32 if codec == "hevc" else 1 <= unit[0] & 31 <= 5


def _build_sei(codec: str, payload_type: int, payload: bytes) -> bytes:
    message = bytes([payload_type, len(payload)]) + payload + TRAILING_BITS
    return SEI_NAL_HEADERS[codec] + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", message)  # emulation prevention


def _build_metadata_obu(metadata_type: int, payload: bytes) -> bytes:
    content = bytes([metadata_type]) + payload + TRAILING_BITS
    return bytes([OBU_METADATA << 3 | OBU_HAS_SIZE, len(content)]) + content


def _find_sequence_header_end(packet: bytes) -> int:
    """The offset after the sequence header, with which Matroska's key frames start. Its size fits in one byte."""
    if packet[0] >> 3 != OBU_SEQUENCE_HEADER:
        return 0
    size_offset = 2 if packet[0] & OBU_HAS_EXTENSION else 1
    return size_offset + 1 + packet[size_offset]
