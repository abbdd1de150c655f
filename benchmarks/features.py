"""Time the command's features against a plain job, from process start to exit. Requires ffmpeg.

Prints one JSON object for each measurement. Every job runs `fast` at ×2, with x264 ultrafast.
"""

import argparse
import json
from pathlib import Path

from run import SVSR_COMMAND, TEMP_DIRECTORY, encode_input_video, run_process

from vs_svsr.cli.arguments import parse_size
from vs_svsr.geometry import Size, round_down

DIRECTORY = Path(TEMP_DIRECTORY.name)
JOB_OPTIONS = "--model", "fast", "--preset", "ultrafast", "--overwrite"
FILM_SECONDS = 2 * 60 * 60


def run_ffmpeg(name, *arguments):
    """Run ffmpeg with `arguments`, and return the path of its side-by-side output."""
    path = DIRECTORY / f"{name}_fsbs.mkv"
    run_process("ffmpeg", "-y", *arguments, path)
    return path


def time_upscale(input_path, *options):
    """Return the seconds that `svsr upscale` takes."""
    return run_process(*SVSR_COMMAND, "upscale", input_path, DIRECTORY / "out.mkv", *JOB_OPTIONS, *options).seconds


def measure_features(eye_size, pair_count):
    """Yield the name and the seconds of each job on `pair_count` pairs of `eye_size`."""
    plain = encode_input_video(eye_size, 8, pair_count)
    yield "plain", time_upscale(plain)
    yield "restore", time_upscale(plain, "--restore", "0.5")

    bar_height = round_down(round((eye_size.height - eye_size.width / 2.39) / 2), 2)
    letterbox_filter = f"crop=iw:ih-{2 * bar_height},pad=iw:ih+{2 * bar_height}:0:{bar_height}"
    yield "2.39:1 with black bars", time_upscale(run_ffmpeg("letterbox", "-i", plain, "-vf", letterbox_filter))

    interlaced = run_ffmpeg("interlaced", "-i", plain, "-vf", "setfield=tff", "-flags", "+ilme+ildct")
    yield "deinterlacing", time_upscale(interlaced, "--deinterlace", "frame")

    script = DIRECTORY / "script_fsbs.vpy"
    script.write_text(f"from vapoursynth import core\ncore.bs.VideoSource({plain!r}).set_output()\n")
    yield "script", time_upscale(script)

    film = run_ffmpeg("film", "-stream_loop", "-1", "-i", plain, "-c", "copy", "-t", FILM_SECONDS)
    yield "range of a two-hour film", time_upscale(film, "--start", "60", "--end", 60 + (pair_count - 0.5) / 24)
    page = DIRECTORY / "page.html"
    yield "compare on that film", run_process(*SVSR_COMMAND, "compare", film, "-o", page, *JOB_OPTIONS).seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=parse_size, default=Size(320, 180), help="of one input eye")
    parser.add_argument("--pairs", type=int, default=48, help="the length of each job")
    options = parser.parse_args()
    time_upscale(encode_input_video(Size(64, 64), 8, 2))  # compiles and caches the kernels
    for name, seconds in measure_features(options.size, options.pairs):
        print(json.dumps({"job": name, "seconds": round(seconds, 1)}), flush=True)
