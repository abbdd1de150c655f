"""Encoding MV-HEVC with the `x265` command, since FFmpeg has no multiview encoder.

A segment is Matroska, like any other. Its codec headers cannot hold the second layer's parameter sets, so those of
both layers stay in its first packet, from where the muxer moves them into the `hvcC` and `lhvC` boxes.
"""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np
import vapoursynth as vs

from vs_svsr.errors import SvsrError
from vs_svsr.media.bitstream import iter_nal_units
from vs_svsr.media.input.containers import iter_packets
from vs_svsr.media.output.spec import OutputSpec

BUILD_ADVICE = "build x265 with `cmake -DENABLE_MULTIVIEW=ON`, and put it first on PATH"
MULTIVIEW_CONFIG = '--num-views 2\n--format 1\n--input "-"\n'  # both eyes side by side, from standard input
CTU_SIZES = 64, 32, 16
COLOR_OPTIONS = {"colormatrix": "_Matrix", "colorprim": "_Primaries", "transfer": "_Transfer"}
BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
PARAMETER_SET_TYPES = 32, 33, 34
HEADER_TYPES = *PARAMETER_SET_TYPES, 35, 39  # with the access unit delimiter and the prefix SEI
LAYER_ID_MASK = 0x01F8  # of the two bytes of a NAL header
REFERENCE_DISPLAYS_SEI = bytes([39 << 1, 1, 176])  # the NAL header and the payload type; it says which layer is left
START_CODE = b"\0\0\0\1"


@cache
def _query_x265(program: str, *arguments: str) -> str:
    """Return all that a run without input prints, in English."""
    result = subprocess.run(
        [program, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | {"LC_ALL": "C"},
        check=False,
    )
    return (result.stdout + result.stderr).decode(errors="replace")


def find_x265_problem() -> str | None:
    """Return why the `x265` on PATH cannot encode MV-HEVC, or None if it can."""
    if not (program := shutil.which("x265")):
        return "there is no x265 on PATH"
    try:
        has_multiview = "--multiview-config" in _query_x265(program, "--help")
    except OSError as error:
        return f"{program} cannot be run ({error.strerror})"
    return None if has_multiview else f"{program} was built without multiview"


def find_x265() -> str:
    """Return the path of the `x265` on PATH. Raise `SvsrError` if there is none, or if it has no multiview."""
    if problem := find_x265_problem():
        raise SvsrError(
            f"--layout mv-hevc needs x265 with multiview, but {problem}; {BUILD_ADVICE}, or use --layout sbs."
        )
    return shutil.which("x265") or "x265"


def list_requested_options(spec: OutputSpec) -> dict[str, str]:
    """Return `--encoder-option` under the names of x265's command, with any `x265-params` string split."""
    options = {}
    for name, value in spec.options.encoder_options:
        for entry in value.split(":") if name == "x265-params" else [f"{name}={value}"]:
            key, _, text = entry.partition("=")
            options[key.replace("_", "-")] = text or "1"
    return options


def _format_option(program: str, name: str, value: str) -> str:
    """The library takes `sao=0`, but the command only `--no-sao`. Which options are switches, it must be asked."""
    argument = f"--{name}={value}"
    if value.lower() not in BOOLEANS or "allow an argument" not in _query_x265(program, argument, "--version"):
        return argument
    is_enabled = BOOLEANS[value.lower()] != name.startswith("no-")
    return ("--" if is_enabled else "--no-") + name.removeprefix("no-")


def _build_arguments(program: str, spec: OutputSpec, options: Mapping[str, str], props: Mapping[str, Any]) -> list[str]:
    (width, height), aspect = spec.eye_size, spec.eye_aspect
    settings = {
        "input-res": f"{width}x{height}",
        "fps": f"{spec.frame_rate.numerator}/{spec.frame_rate.denominator}",
        "sar": f"{aspect.numerator}:{aspect.denominator}",
        "range": "full" if props.get("_Range") == 1 else "limited",
        **{name: props[prop] for name, prop in COLOR_OPTIONS.items() if prop in props},
    }
    if "_ChromaLocation" in props:
        settings["chromaloc"] = props["_ChromaLocation"]
    if min(width, height) < CTU_SIZES[0]:  # x265 requires one whole CTU
        settings["ctu"] = next((size for size in CTU_SIZES if size <= min(width, height)), CTU_SIZES[-1])
    return [
        *("--log-level=error", "--no-progress", "--no-info", "--no-open-gop"),
        *(f"--{name}={value if isinstance(value, str) else int(value)}" for name, value in settings.items()),
        *(_format_option(program, name, value) for name, value in options.items()),
    ]


def write_segment(
    path: Path,
    spec: OutputSpec,
    options: Mapping[str, str],
    props: Mapping[str, Any],
    frames: Iterable[vs.VideoFrame],
    on_frame: Callable[[], None],
) -> None:
    """Encode side-by-side YUV420P8 `frames`, with the left eye as the base layer. They reach x265 through a pipe.

    `options` are those of x265's command, and `props` are the first frame's, for its color tags.
    """
    program = find_x265()
    with tempfile.TemporaryDirectory() as temp_directory:
        config, stream, log = (Path(temp_directory, name) for name in ("views.cfg", "stream.hevc", "x265.log"))
        config.write_text(MULTIVIEW_CONFIG)
        command = [program, *_build_arguments(program, spec, options, props)]
        command += [f"--multiview-config={config}", f"--output={stream}"]
        exit_status, frame_count = _pipe_frames(command, log, frames, on_frame)
        if exit_status or not (stream.exists() and stream.stat().st_size):
            lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
            reason = lines[0].strip(" .") if lines else f"exit status {exit_status}"
            raise SvsrError(
                f"x265 cannot encode {spec.eye_size} as MV-HEVC ({reason}); "
                "check --size, --preset, --quality and --encoder-option."
            )
        repaired_stream = stream.with_stem("repaired")
        _remove_headers_between_layers(stream, repaired_stream)
        _store_stream(repaired_stream, path, spec.frame_rate, frame_count)


def _pipe_frames(
    command: list[str], log: Path, frames: Iterable[vs.VideoFrame], on_frame: Callable[[], None]
) -> tuple[int, int]:
    """Run `command` with the raw planes as its input. Return its exit status and the number of frames offered."""
    frame_count = 0
    with log.open("wb") as log_file:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log_file, stderr=log_file)
    assert process.stdin
    try:
        for frame in frames:
            frame_count += 1
            data = b"".join(np.asarray(frame[index]).tobytes() for index in range(frame.format.num_planes))
            try:
                process.stdin.write(data)
            except OSError:  # x265 has exited, and its log says why
                break
            on_frame()
        process.communicate()
    finally:
        process.kill()
        with suppress(OSError):
            process.stdin.close()
        process.wait()
    return process.returncode, frame_count


def _remove_headers_between_layers(source_path: Path, path: Path) -> None:
    """With HDR10 or `repeat-headers`, x265 repeats its headers before the second layer, which splits a key frame."""
    headers = []
    with av.open(source_path, format="hevc") as source, path.open("wb") as file:
        for packet in iter_packets(source):
            for unit in iter_nal_units(bytes(packet), None):
                data = START_CODE + unit.rstrip(b"\0")
                if unit[0] >> 1 in HEADER_TYPES:
                    headers.append(data)
                    continue
                is_base_layer = int.from_bytes(unit[:2]) & LAYER_ID_MASK == 0
                file.writelines([*headers, data] if is_base_layer else [data])
                headers.clear()


def _read_frame_numbers(stream_path: Path) -> list[int]:
    """Return the frame that each packet shows. A raw stream has no timestamps, so its base layer is decoded."""
    packet_indices: list[int] = []
    with av.open(stream_path, format="hevc") as container:
        stream = container.streams.video[0]
        stream.cctx.thread_type, stream.cctx.options = "AUTO", {"skip_loop_filter": "all"}
        for index, packet in enumerate(container.demux(stream)):
            packet.pts = index
            packet_indices += [frame.pts or 0 for frame in packet.decode()]
    frame_numbers: list[int] = np.argsort(packet_indices).tolist()
    return frame_numbers


def _store_stream(stream_path: Path, path: Path, frame_rate: Fraction, frame_count: int) -> None:
    """Copy x265's raw stream into a segment, whose packets each hold both eyes."""
    frame_numbers = _read_frame_numbers(stream_path)
    if len(frame_numbers) != frame_count:
        raise SvsrError(
            f"x265 wrote {len(frame_numbers)} frames of {frame_count}; "
            "run again, without any --encoder-option that drops or adds frames."
        )
    reorder_delay = max(index - n for index, n in enumerate(frame_numbers))
    with av.open(stream_path, format="hevc") as source, av.open(path, "w", "matroska") as segment:
        stream = segment.add_stream_from_template(source.streams.video[0], opaque=True)
        for index, (n, packet) in enumerate(zip(frame_numbers, iter_packets(source), strict=True)):
            packet.stream, packet.time_base = stream, 1 / frame_rate
            packet.pts, packet.dts, packet.duration = n + reorder_delay, index, 1
            segment.mux(packet)


def extract_headers(first_packet: bytes) -> bytes:
    """Return both layers' headers from a segment's first packet, in Annex B, from which FFmpeg builds the boxes."""
    return b"".join(
        START_CODE + unit
        for unit in iter_nal_units(first_packet)
        if unit[0] >> 1 in PARAMETER_SET_TYPES or unit.startswith(REFERENCE_DISPLAYS_SEI)
    )


def convert_packet(packet: bytes) -> bytes:
    """Return a segment's packet in Annex B, like `extract_headers`, and without the parameter sets that `hvc1` bars."""
    return b"".join(START_CODE + unit for unit in iter_nal_units(packet) if unit[0] >> 1 not in PARAMETER_SET_TYPES)
