"""Train a network, or fine-tune one on your own footage."""

import json
import multiprocessing
import os
import tempfile
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from vs_svsr.cli import arguments as shared
from vs_svsr.errors import SvsrError
from vs_svsr.plugin.validation import SCALES
from vs_svsr.training.recipes import RECIPES

# Modules that import torch are imported inside functions, so that `svsr --help` starts quickly.
if TYPE_CHECKING:
    import torch

    from vs_svsr.training.config import RuntimeOptions, TrainingConfig

FINE_TUNING_LEARNING_RATE = 2e-4
CACHE_MEMORY_FRACTION = 0.2  # of the device's free memory, for the samples that workers render
MIN_PATCH_SIZE = 8


def parse_config_override(text: str) -> tuple[str, object]:
    """Parse `NAME=VALUE`, where the value is case-insensitive JSON. A list becomes a tuple."""
    name, _, value_text = text.partition("=")
    try:
        value = json.loads(value_text.lower())
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE with a JSON value, as in width=48 or pam=false") from None
    return name, tuple(value) if isinstance(value, list) else value


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `svsr train` to `parser`."""
    positive_int = shared.make_positive_parser(int)
    positive_float = shared.make_positive_parser(float)
    parser.add_argument(
        "data", type=Path, nargs="+", metavar="DATA", help="photos, stereo stills, videos or directories of frames"
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="the output directory; the same command resumes the run in it"
    )
    parser.add_argument("--minutes", type=positive_float, help="stop after this much training time")
    parser.add_argument("--steps", type=positive_int, help="stop after this many steps")
    initialization = parser.add_mutually_exclusive_group()
    initialization.add_argument(
        "--preset", default="default", help="train from scratch: default, fast, paper, narrow, S or M"
    )
    initialization.add_argument("--start", help="start from a checkpoint, or a bundled model: default, fast or narrow")
    parser.add_argument(
        "--set",
        type=parse_config_override,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="override a field of the network's config; may be repeated",
    )
    parser.add_argument(
        "--scale", type=int, action="append", choices=SCALES, help="keep only this scale; may be repeated"
    )
    parser.add_argument(
        "--freeze", action="append", metavar="MODULE", help="do not train this module, such as motion; may be repeated"
    )
    parser.add_argument("--teacher", metavar="MODEL", help="distill from this larger model, such as default")
    parser.add_argument(
        "--recipe", choices=RECIPES, default="svsr", help="svsr (the default), restore, or a paper's recipe"
    )
    parser.add_argument(
        "--rate",
        type=positive_float,
        help=f"the peak learning rate (default: the recipe's, or {FINE_TUNING_LEARNING_RATE} for svsr with --start)",
    )
    parser.add_argument(
        "--pairs", type=positive_int, help="the batch size of each process, in stereo pairs (default: the recipe's)"
    )
    parser.add_argument(
        "--patch", type=shared.parse_size, metavar="WxH", help="the low-resolution patch size (default: the recipe's)"
    )
    parser.add_argument("--seed", type=int, default=0, help="the random seed (default: 0)")
    parser.add_argument(
        "--save-every", type=float, default=60, metavar="SECONDS", help="the interval between saves (default: 60)"
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:1; under torchrun, each process uses its own GPU")
    parser.add_argument(
        "--workers",
        type=positive_int,
        help="the number of processes that render scenes (default: on a GPU, one for each spare core)",
    )
    parser.add_argument(
        "--compile", action="store_true", help="compile the network's submodules first; for long runs on a GPU"
    )
    shared.add_input_arguments(parser)


def check_arguments(arguments: Namespace) -> None:
    """Raise `SvsrError` if there is no budget, or if the patch size is invalid."""
    if arguments.minutes is None and arguments.steps is None:
        raise SvsrError("training requires a budget; specify --minutes or --steps.")
    if arguments.patch and any(length < MIN_PATCH_SIZE or length % 2 != 0 for length in arguments.patch):
        raise SvsrError(
            f"--patch {arguments.patch} is invalid; its width and height must be even and at least {MIN_PATCH_SIZE}."
        )


def resolve_preset(name: str) -> str:
    """Return the preset that matches `name`, ignoring case. Raise `SvsrError` if there is none."""
    from vs_svsr.networks.checkpoint import PRESETS

    for preset in PRESETS:
        if preset.lower() == name.lower():
            return preset
    raise SvsrError(f"--preset {name!r} is unknown; choose from {', '.join(PRESETS)}.")


def resolve_checkpoint(model: str | None) -> Path | None:
    """Return the absolute path of `model`, a bundled model's name or a path, or None if it is not given."""
    from vs_svsr.engine.models import resolve_model_path

    if not model:
        return None
    if model == "narrow":
        return resolve_model_path("default", "SwiniPASSR").resolve()
    return resolve_model_path(model, "TransSVSR").resolve()


def build_training_config(arguments: Namespace) -> TrainingConfig:
    """Return the settings in `arguments` that a resumed run must repeat."""
    from vs_svsr.training.config import StageOverrides, TrainingConfig

    preset = resolve_preset(arguments.preset)
    start_checkpoint = resolve_checkpoint(arguments.start)
    learning_rate = arguments.rate
    if learning_rate is None and start_checkpoint is not None and arguments.recipe == "svsr":
        learning_rate = FINE_TUNING_LEARNING_RATE
    network_overrides = dict(arguments.set)
    if arguments.scale:
        network_overrides["scales"] = tuple(sorted(set(arguments.scale)))
    return TrainingConfig(
        data_paths=[path.resolve() for path in arguments.data],
        preset=preset,
        start_checkpoint=start_checkpoint,
        network_overrides=network_overrides,
        recipe=arguments.recipe,
        stage_overrides=StageOverrides(learning_rate, arguments.pairs, arguments.patch, arguments.freeze),
        seed=arguments.seed % 2**32,
        teacher_checkpoint=resolve_checkpoint(arguments.teacher),
    )


def build_runtime_options(arguments: Namespace, device: torch.device) -> RuntimeOptions:
    """Return the hardware options in `arguments`, with the defaults for `device`."""
    from vs_svsr.engine.devices import get_free_memory
    from vs_svsr.training.config import RuntimeOptions

    cores_per_process = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    default_worker_count = max(cores_per_process - 1, 1) if device.type == "cuda" else 0
    return RuntimeOptions(
        device=device,
        worker_count=arguments.workers or default_worker_count,
        cache_budget_bytes=int(CACHE_MEMORY_FRACTION * get_free_memory(device)),
        use_compile=arguments.compile,
        save_interval_seconds=arguments.save_every,
    )


def run(arguments: Namespace) -> int:
    """Train until the budget is used, print the validation PSNR and the model's path, and return the exit status."""
    check_arguments(arguments)

    import torch
    import torch.distributed as dist

    from vs_svsr.cli.datasets import load_dataset
    from vs_svsr.engine.devices import choose_device
    from vs_svsr.files import lock_directory
    from vs_svsr.training.config import Budget
    from vs_svsr.training.trainer import Trainer

    config = build_training_config(arguments)
    device = choose_device(arguments.device)
    # Unlike a filter, this command owns its process, so it may change global state.
    multiprocessing.set_forkserver_preload(["vs_svsr.training.trainer"])  # workers then inherit the torch import
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    with ExitStack() as stack:
        temp_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        data = load_dataset(arguments.data, shared.parse_input_overrides(arguments), temp_directory)
        if dist.is_torchelastic_launched():
            if device.type == "cuda":
                device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
                torch.cuda.set_device(device)
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(dist.destroy_process_group)
        budget = Budget(arguments.steps, arguments.minutes)
        trainer = Trainer(config, budget, data, arguments.output, build_runtime_options(arguments, device))
        if trainer.rank == 0:
            stack.enter_context(lock_directory(arguments.output))
        state = trainer.train()
    if trainer.rank == 0:
        row = state.history[-1]
        print(f"{row['step']} steps: validation PSNR {row['validation']:.2f} dB, bicubic {row['bicubic']:.2f} dB")
        print(trainer.model_path)
    return 0
