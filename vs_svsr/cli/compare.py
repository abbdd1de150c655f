"""Preview a job: a page of frames before and after, with its plan and estimates of its time and size."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vs_svsr.cli.arguments import add_job_arguments, make_positive_parser, parse_job_options
from vs_svsr.errors import SvsrError
from vs_svsr.files import write_atomically
from vs_svsr.media.input.discovery import resolve_input
from vs_svsr.media.output.options import choose_video_suffix

COMMAND_FLAGS = "output", "samples", "device", "overwrite"


def add_arguments(parser: ArgumentParser) -> None:
    """Define the subcommand's arguments."""
    parser.add_argument("input", type=Path, metavar="INPUT", help="as for upscale")
    parser.add_argument("-o", "--output", type=Path, help="the page (default: NAME.compare.html, in this directory)")
    parser.add_argument("--samples", type=make_positive_parser(int), default=3, help="frames to show (default: 3)")
    parser.add_argument("--device", help="cpu, cuda, cuda:1 or mps")
    parser.add_argument("--overwrite", action="store_true", help="replace a page that exists")
    add_job_arguments(parser)


def run(arguments: Namespace) -> int:
    """Write the page, and print the estimates. Return the exit status."""
    from vs_svsr.jobs.comparison import build_comparison
    from vs_svsr.jobs.plan import make_plan

    files = resolve_input(arguments.input, arguments.right)
    output = arguments.output or Path(f"{files.path.stem[:100]}.compare.html")
    if output.exists() and not arguments.overwrite:
        raise SvsrError(f"{output} exists; choose another --output, or pass --overwrite.")
    options = parse_job_options(arguments, COMMAND_FLAGS)
    plan = make_plan(files, options, ".png" if files.is_photo else choose_video_suffix(options.output))

    from vs_svsr.engine.devices import choose_device

    comparison = build_comparison(plan, str(choose_device(arguments.device)), arguments.samples)
    with write_atomically(output) as partial:
        partial.write_text(comparison.html, "utf-8")
    for model, estimate in comparison.estimates.items():
        print(f"{model}: {estimate}.")
    print(output)
    return 0
