"""Draw a small stereo clip and upscale it, to check the installation end to end."""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from vs_svsr.jobs.options import JobOptions
from vs_svsr.layout import Layout
from vs_svsr.media.input.discovery import resolve_input
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.output.options import OutputOptions

SCALE = 4


def add_arguments(parser: ArgumentParser) -> None:
    """Define the subcommand's arguments."""
    parser.add_argument(
        "output", type=Path, nargs="?", default=Path("demo.mkv"), metavar="OUTPUT", help="default: demo.mkv"
    )
    parser.add_argument("--frames", type=int, choices=range(2, 241), default=48, metavar="N", help="default: 48")
    parser.add_argument("--overwrite", action="store_true", help="replace an output that exists")


def run(arguments: Namespace) -> int:
    """Write the upscaled demo clip. Return the exit status."""
    from PIL import Image

    from vs_svsr.jobs.demo import draw_demo_frame
    from vs_svsr.jobs.executors import LocalExecutor
    from vs_svsr.jobs.upscale import run_job

    options = JobOptions(InputOverrides(Layout.SBS), output=OutputOptions(scale=SCALE))
    with tempfile.TemporaryDirectory() as temp_directory:
        for n in range(arguments.frames):
            frame = draw_demo_frame(n)
            lr_frame = frame.resize((frame.width // SCALE, frame.height // SCALE), Image.Resampling.BICUBIC)
            lr_frame.save(Path(temp_directory, f"demo-{n}.png"))
        files = resolve_input(Path(temp_directory))
        run_job(files, arguments.output, options, LocalExecutor([None]), overwrite=arguments.overwrite)
    print(arguments.output)
    return 0
