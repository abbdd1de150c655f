"""H.264 MVC in each container, and a stub for the mvc-source plugin.

No free encoder writes MVC. So the base view is from x264, and each dependent slice wraps a packet of a second x264
stream, which the stub unwraps. Everything around the slices is as on a disc.
"""

import base64
import io
import os
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import vapoursynth as vs

from vs_svsr.media import h264, matroska
from vs_svsr.media.bitstream import iter_nal_units

FRAME_RATE, SAMPLE_RATE, WIDTH, HEIGHT = 25, 48000, 64, 48
DEPENDENT_SEI = bytes([6, 37, 1, 0xFF, 0x80])  # FFmpeg's parser starts a new packet at it
TS_PACKET_SIZE, PMT_PID, BASE_PID, DEPENDENT_PID = 192, 0x100, 0x1011, 0x1012
PARAMETER_SET_TYPES = h264.SPS, h264.SUBSET_SPS, h264.PPS


@dataclass(frozen=True)
class AccessUnit:
    """The NAL units of each view of the frame at the presentation index `index`."""

    index: int
    is_keyframe: bool
    base: list[bytes]
    dependent: list[bytes]


def encode_view(frame_count, view_index, x264_params):
    """Return the packets of a view whose luma is 16 + its frame index, and whose U is 96 or 160 by `view_index`."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = WIDTH, HEIGHT, "yuv420p"
    encoder.time_base, encoder.framerate = Fraction(1, FRAME_RATE), Fraction(FRAME_RATE)
    encoder.options = {"qp": "1", "x264-params": f"keyint=12:scenecut=0:open-gop=1:bframes=2:b-adapt=0:{x264_params}"}
    encoder.thread_count = 1  # x264 crashes on sliced threads with interlaced frames this small
    packets = []
    for index in range(frame_count):
        planes = np.full((HEIGHT * 3 // 2, WIDTH), 96 + 64 * view_index, np.uint8)
        planes[:HEIGHT] = 16 + index
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.pts = index
        packets += encoder.encode(frame)
    return packets + encoder.encode(None)


def make_access_units(frame_count=200, x264_params=""):
    """Return a stream with open GOPs and B-frames, in decoding order. Only its start has parameter sets."""
    access_units = []
    for base, second in zip(*(encode_view(frame_count, view, x264_params) for view in (0, 1)), strict=True):
        (base_sets, base_units), (sets, units) = (
            split_parameter_sets(iter_nal_units(bytes(packet), None)) for packet in (base, second)
        )
        header = bytes([0x74, 0x40, 0, 0x45 if base.is_keyframe else 0x41])
        dependent = [DEPENDENT_SEI, header + base64.b64encode(h264.join_annex_b(units))]
        if not access_units:
            base_units = base_sets + base_units
            dependent.insert(0, b"\x6f" + base64.b64encode(h264.join_annex_b(sets)))
        access_units.append(AccessUnit(base.pts, base.is_keyframe, base_units, dependent))
    return access_units


def split_parameter_sets(units):
    """Return the parameter sets among `units`, and the rest."""
    units = list(units)
    parameter_sets = [unit for unit in units if h264.get_nal_type(unit) in PARAMETER_SET_TYPES]
    return parameter_sets, [unit for unit in units if unit not in parameter_sets]


def read_access_units(path, repeat_count=1):
    """Split a real progressive raw stream, which starts with an IDR frame, and repeat it without its parameter sets."""
    groups = []
    parameter_sets, units = split_parameter_sets(iter_nal_units(Path(path).read_bytes(), None))
    for unit in units:
        if h264.is_picture_start(unit):
            groups.append(([], []))
        if h264.get_nal_type(unit) in (h264.SLICE, h264.IDR_SLICE, h264.DEPENDENT_SLICE):
            groups[-1][h264.get_nal_type(unit) == h264.DEPENDENT_SLICE].append(unit)
    subset_sets = [unit for unit in parameter_sets if h264.get_nal_type(unit) == h264.SUBSET_SPS]
    base_sets = [unit for unit in parameter_sets if unit not in subset_sets]
    order = [frame.pts for frame in decode_packets([base_sets + base for base, _ in groups])]
    access_units = [
        AccessUnit(repeat * len(groups) + order.index(number), number == 0, base, dependent)
        for repeat in range(repeat_count)
        for number, (base, dependent) in enumerate(groups)
    ]
    first = access_units[0]
    return [replace(first, base=base_sets + first.base, dependent=subset_sets + first.dependent), *access_units[1:]]


def decode_packets(packets):
    """Decode lists of NAL units. Each frame's pts is the index of its list."""
    decoder, frames = av.CodecContext.create("h264", "r"), []
    decoder.options = {"strict": "strict"}  # otherwise it drops frames while it guesses the reordering depth
    for number, units in enumerate(packets):
        packet = av.Packet(h264.join_annex_b(units))
        packet.pts = number
        frames += decoder.decode(packet)
    return frames + decoder.decode(None)


def mux_packets(format_name, access_units, payloads, *, audio=True, extradata=None, mode=None, start=0):
    """Return a file with one video stream of `payloads`, and audio that is loud in every odd second."""
    file = io.BytesIO()
    options = {"mpegts_m2ts_mode": "1"} if format_name == "mpegts" else {}
    with av.open(file, "w", format_name, container_options=options) as container:
        header = h264.join_annex_b([unit for access_unit in access_units[:1] for unit in access_unit.base])
        with av.open(io.BytesIO(header), "r", "h264") as template:
            video = container.add_stream_from_template(template.streams[0])
        video.time_base = Fraction(1, FRAME_RATE)
        if extradata:
            video.cctx.extradata = extradata
        if mode:
            video.metadata["stereo_mode"] = mode
        packets = encode_audio(container, len(access_units) / FRAME_RATE, start) if audio else []
        reorder_depth = max(number - access_unit.index for number, access_unit in enumerate(access_units))
        for number, (access_unit, payload) in enumerate(zip(access_units, payloads, strict=True)):
            if payload:
                packet = av.Packet(payload)
                packet.stream, packet.time_base = video, Fraction(1, FRAME_RATE)
                packet.pts = start * FRAME_RATE + access_unit.index
                packet.dts = start * FRAME_RATE + number - reorder_depth
                packet.duration, packet.is_keyframe = 1, access_unit.is_keyframe
                packets.append(packet)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


def encode_audio(container, duration, start):
    stream = container.add_stream("ac3", SAMPLE_RATE, layout="mono")
    times = np.arange(round(duration * SAMPLE_RATE)) / SAMPLE_RATE
    samples = (0.5 * np.sin(3000 * times) * (times.astype(int) % 2)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
    frame.sample_rate, frame.time_base, frame.pts = SAMPLE_RATE, Fraction(1, SAMPLE_RATE), start * SAMPLE_RATE
    return stream.encode(frame) + stream.encode(None)


def build_record(sequence_sets, picture_sets):
    """Return an `avcC` or `mvcC` record."""

    def join_units(units):
        return b"".join(len(unit).to_bytes(2) + unit for unit in units)

    header = bytes([1, 100, 0, 30, 0xFF, 0xE0 | len(sequence_sets)])
    return header + join_units(sequence_sets) + bytes([len(picture_sets)]) + join_units(picture_sets)


def write_matroska(path, access_units, mode="block_lr", use_mapping=False):
    """Write both views in one track, with the parameter sets only in the track's header."""
    parameter_sets, _ = split_parameter_sets(access_units[0].base + access_units[0].dependent)
    sequence_sets, subset_sets, picture_sets = (
        [unit for unit in parameter_sets if h264.get_nal_type(unit) == nal_type] for nal_type in PARAMETER_SET_TYPES
    )
    record, extradata = build_record(subset_sets, []), build_record(sequence_sets, picture_sets)
    payloads = [
        b"".join(len(unit).to_bytes(4) + unit for unit in split_parameter_sets(frame.base + frame.dependent)[1])
        for frame in access_units
    ]
    extension = (len(record) + 4).to_bytes(4) + b"mvcC" + record
    mapping = matroska.build_element(matroska.BLOCK_ADD_ID_TYPE, b"mvcC")
    mapping += matroska.build_element(matroska.BLOCK_ADD_ID_EXTRA_DATA, record)
    mapping = matroska.build_element(matroska.BLOCK_ADDITION_MAPPING, mapping)
    suffix = mapping if use_mapping else extension
    content = mux_packets("matroska", access_units, payloads, extradata=extradata + suffix, mode=mode)
    if use_mapping:  # shorten CodecPrivate, so that its end becomes the next element
        size_field = (0x4000 | len(extradata + suffix)).to_bytes(2)
        if len(extradata + suffix) < 127:
            size_field = bytes([0x80 | len(extradata + suffix)])
        shortened = (int.from_bytes(size_field) - len(suffix)).to_bytes(len(size_field))
        assert size_field + extradata in content
        content = content.replace(size_field + extradata, shortened + extradata, 1)
    path.write_bytes(content)
    return path


def write_shared_pid(path, access_units, start=600):
    payloads = [h264.join_annex_b(frame.base + frame.dependent) for frame in access_units]
    path.write_bytes(mux_packets("mpegts", access_units, payloads, start=start))
    return path


def mux_base_view(access_units):
    return mux_packets("mpegts", access_units, [h264.join_annex_b(frame.base) for frame in access_units], start=600)


def mux_dependent_view(access_units):
    """Return a disc's M2TS file of the dependent view: PID 0x1012, with stream type 0x20."""
    payloads = [h264.join_annex_b(frame.dependent) for frame in access_units]
    # Without a key frame, the muxer does not insert the base view's parameter sets.
    non_keyframes = [replace(frame, is_keyframe=False) for frame in access_units]
    content = bytearray(mux_packets("mpegts", non_keyframes, payloads, audio=False, start=600))
    for offset in range(4, len(content), TS_PACKET_SIZE):
        pid = int.from_bytes(content[offset + 1 : offset + 3]) & 0x1FFF
        if pid == BASE_PID:
            content[offset + 2] = DEPENDENT_PID & 0xFF
        elif pid == PMT_PID:
            start = offset + 5
            end = start + content[start + 2] - 1
            section = content[start:end].replace(b"\x1b\xf0\x11", b"\x20\xf0\x12")
            content[start : end + 4] = section + compute_mpeg_crc(section)
    return bytes(content)


def compute_mpeg_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte << 24
        for _ in range(8):
            crc = crc << 1 ^ 0x104C11DB7 if crc >> 31 else crc << 1
    return crc.to_bytes(4)


def write_ssif(path, access_units, extent_count=3):
    """Interleave the two views' M2TS files, each with its own PMT, in extents. The dependent view's come first."""
    extents = [
        np.array_split(np.frombuffer(content, np.uint8).reshape(-1, TS_PACKET_SIZE), extent_count)
        for content in (mux_dependent_view(access_units), mux_base_view(access_units))
    ]
    path.write_bytes(b"".join(extent.tobytes() for pair in zip(*extents, strict=True) for extent in pair))
    return path


def write_raw(path, access_units):
    path.write_bytes(b"".join(h264.join_annex_b(frame.base + frame.dependent) for frame in access_units))
    return path


WRITERS = {
    "private.mkv": write_matroska,
    "mapping.mkv": lambda path, access_units: write_matroska(path, access_units, use_mapping=True),
    "shared.m2ts": write_shared_pid,
    "disc.ssif": write_ssif,
    "raw.264": write_raw,
}


def open_stub_source(source, stack):
    """Like `core.mvc.Source`, which also leaves an index beside `source`, and returns a 2D stream's only view."""
    assert stack == "sbs"
    path = Path(os.fsdecode(source))
    Path(f"{path}.mvcidx").touch()
    base, dependent = [], []
    for unit in iter_nal_units(path.read_bytes(), None):
        header_size = {h264.SUBSET_SPS: 1, h264.DEPENDENT_SLICE: 4}.get(h264.get_nal_type(unit))
        if header_size:
            dependent.append(base64.b64decode(unit[header_size:]))
        elif unit != DEPENDENT_SEI:
            base.append(h264.join_annex_b([unit]))
    views = []
    for parts in filter(None, [base, dependent]):
        with av.open(io.BytesIO(b"".join(parts)), "r", "h264") as container:
            views.append([frame.to_ndarray() for frame in container.decode()])
    blank = vs.core.std.BlankClip(width=WIDTH * len(views), height=HEIGHT, format=vs.YUV420P8, length=len(views[0]))

    def fill_frame(n, f):
        frame = f.copy()
        for view_index, frames in enumerate(views):
            planes = frames[min(n, len(frames) - 1)]
            for plane_index, plane in enumerate([planes[:HEIGHT], *planes[HEIGHT:].reshape(2, HEIGHT // 2, -1)]):
                np.hsplit(np.asarray(frame[plane_index]), len(views))[view_index][:] = plane
        return frame

    return blank.std.ModifyFrame(blank, fill_frame)


def identify_frames(clip):
    """Return the (view index, frame index) that each frame of `clip` shows."""
    return [(int(np.mean(frame[1]) > 128), round(float(np.mean(frame[0]))) - 16) for frame in clip.frames(prefetch=1)]
