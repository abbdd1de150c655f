"""Parsing the command line, and running a subcommand."""

import argparse
import io
import logging
import os
import sys
import threading
from collections.abc import Sequence
from importlib.metadata import version

from tqdm import tqdm

from vs_svsr.cli import compare, demo, doctor, evaluate, train, upscale
from vs_svsr.cli.errors import USER_ERRORS, print_error

SUBCOMMANDS = {"upscale": upscale, "compare": compare, "doctor": doctor, "demo": demo, "train": train, "eval": evaluate}
INTERRUPTED_STATUS = 130


def build_parser() -> argparse.ArgumentParser:
    """Return the parser for `svsr` and all its subcommands."""
    parser = argparse.ArgumentParser(
        "svsr", description="Upscale stereo 3D video from neighboring frames and both eyes."
    )
    parser.add_argument("--version", action="version", version=version("vs-svsr"))
    subparsers = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")
    for name, module in SUBCOMMANDS.items():
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__, description=module.__doc__))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    logging.basicConfig(format="svsr: %(message)s")
    tqdm.set_lock(threading.RLock())  # its default is a semaphore, which the exit below would leak
    try:
        return int(SUBCOMMANDS[arguments.subcommand].run(arguments))
    except KeyboardInterrupt:
        print("svsr: stopped; run the same command to resume.", file=sys.stderr, flush=True)
        os._exit(INTERRUPTED_STATUS)  # a normal exit would wait for the queued frames, which can take minutes
    except USER_ERRORS as error:
        print_error(error)
        return 1
