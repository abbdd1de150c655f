"""Upscale a stereo video, photo or script, or a directory of videos and photos."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from vs_svsr.cli.arguments import add_job_arguments, parse_job_options
from vs_svsr.cli.errors import USER_ERRORS, print_error
from vs_svsr.errors import SvsrError
from vs_svsr.jobs.batch import plan_batch
from vs_svsr.media.input.discovery import IMAGE_SUFFIXES, VIDEO_SUFFIXES, resolve_input
from vs_svsr.media.output.options import choose_video_suffix, list_output_paths

COMMAND_FLAGS = "output", "device", "scheduler", "overwrite", "restart", "dry_run"


def add_arguments(parser: ArgumentParser) -> None:
    """Define the subcommand's arguments."""
    parser.add_argument(
        "input", type=Path, metavar="INPUT", help="a file, a .vpy, numbered frames such as f%%04d.png, or a directory"
    )
    parser.add_argument(
        "output", type=Path, metavar="OUTPUT", help="a .mkv, .mp4, .mov, .png or .jpg file; or a directory, for a batch"
    )
    add_job_arguments(parser)
    group = parser.add_argument_group("execution")
    group.add_argument("--device", action="append", help="cpu, cuda, cuda:1 or mps; repeat it to share the work")
    group.add_argument("--scheduler", metavar="ADDRESS", help="share the work over a Dask cluster")
    group.add_argument("--overwrite", action="store_true", help="replace an output that exists")
    group.add_argument("--restart", action="store_true", help="discard an unfinished job")
    group.add_argument("--dry-run", action="store_true", help="print the plan, and stop")


def run(arguments: Namespace) -> int:
    """Run one job, or each job of a batch. Return the exit status."""
    from vs_svsr.jobs.executors import DaskExecutor, LocalExecutor
    from vs_svsr.jobs.upscale import run_job

    options = parse_job_options(arguments, COMMAND_FLAGS)
    is_output_file = (
        not arguments.output.is_dir() and arguments.output.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES
    )
    is_batch = arguments.input.is_dir() and not is_output_file
    if is_batch and (arguments.right or arguments.streams_from):
        raise SvsrError("--right and --streams-from need a single input; in a batch, name the eyes with _L and _R.")
    if is_batch:
        outputs, skipped = plan_batch(arguments.input, arguments.output, choose_video_suffix(options.output))
    else:
        outputs, skipped = {resolve_input(arguments.input, arguments.right): arguments.output}, []
    for entry in skipped:
        print(f"svsr: {entry.path} {entry.reason}; skipped.", file=sys.stderr)
    devices = arguments.device or [None]
    executor = DaskExecutor(arguments.scheduler, devices[0]) if arguments.scheduler else LocalExecutor(devices)

    failure_count = unusable_count = sum(entry.is_error for entry in skipped)
    for files, output in outputs.items():
        if is_batch and not arguments.overwrite and all(map(Path.exists, list_output_paths(output, options.output))):
            print(f"svsr: {output} exists; skipped.", file=sys.stderr)
            continue
        try:
            flags = {"overwrite": arguments.overwrite, "restart": arguments.restart, "dry_run": arguments.dry_run}
            for path in run_job(files, output, options, executor, **flags):
                print(path)
        except USER_ERRORS as error:
            print_error(error)
            failure_count += 1
    if is_batch and failure_count:
        print(f"svsr: {failure_count} of {len(outputs) + unusable_count} failed.", file=sys.stderr)
    return 1 if failure_count else 0
