"""Check the installation and each GPU, set up vspipe, and give a remedy for each problem."""

import io
import platform
import subprocess
import sysconfig
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from importlib.metadata import version
from pathlib import Path

import vapoursynth as vs

from vs_svsr.errors import SvsrError
from vs_svsr.media.output.encoders import ENCODERS

PACKAGES = "vs-svsr", "vapoursynth", "vapoursynth-bestsource", "vsjetpack", "torch", "numba", "av"
REINSTALL = "reinstall vs-svsr in this Python"
MIN_PSNR = 50

Check = Callable[[], str]
"""Returns one line of the report, or raises."""


def add_arguments(parser: ArgumentParser) -> None:
    """Define the subcommand's arguments."""
    parser.add_argument("--link-vspipe", action="store_true", help="configure vspipe for this Python even if it works")


def link_vspipe() -> None:
    """Run `vapoursynth config`, which by itself misses the libpython of a statically linked Python such as conda's."""
    variables = sysconfig.get_config_vars()
    variables["LDLIBRARY"] = f"libpython{variables.get('LDVERSION')}.so"
    with redirect_stdout(io.StringIO()):
        vs.vapoursynth_config()  # type: ignore[attr-defined]


def list_packages() -> str:
    """Return the platform, and the versions of Python and the main dependencies."""
    versions = [f"{name} {version(name)}" for name in PACKAGES]
    return ", ".join([platform.platform(), f"Python {platform.python_version()}", *versions])


def check_plugins() -> str:
    """Check that VapourSynth loads this plugin and BestSource."""
    if missing := [name for name in ("svsr", "bs") if not hasattr(vs.core, name)]:
        raise SvsrError(f"core.{missing[0]} did not load; {REINSTALL}.")
    return "core.svsr and core.bs load"


def check_default_device() -> str:
    """Check that any NVIDIA GPU is usable, and describe the device that the filters choose."""
    from vs_svsr.engine import devices
    from vs_svsr.engine.backends.cuda import backend as cuda

    if devices.is_gpu_unusable():
        raise SvsrError(devices.UNUSABLE_GPU_MESSAGE)
    device = devices.choose_device(None)
    if device.type == "cuda" and not cuda.has_cupy():
        raise SvsrError(cuda.NO_CUPY_MESSAGE)
    reason = {"cpu": "torch finds no GPU", "mps": "it is the only GPU", "cuda": "it is the first NVIDIA GPU"}
    precision, free_gigabytes = devices.choose_precision(None, device), devices.get_free_memory(device) / 1e9
    return f"{device} in {precision}, because {reason[device.type]}; {free_gigabytes:.1f} GB is free"


def check_models() -> str:
    """Upscale a blank frame with each bundled model."""
    from vs_svsr.engine.models import BUNDLED_MODELS
    from vs_svsr.plugin.dispatch import FILTERS

    clip = vs.core.std.BlankClip(None, 32, 32, vs.YUV420P8, 5)
    bundled = [(filter_name, model) for filter_name, models in BUNDLED_MODELS.items() for model in models]
    for filter_name, model in bundled:
        FILTERS[filter_name](clip, clip, model=model)[1].get_frame(2)
    return ", ".join(f"{filter_name} {model}" for filter_name, model in bundled) + " each made a frame"


def check_gpu(device: str, filter_name: str, model: str) -> str:
    """Compare a model's output on `device`, in its default precision, with the CPU's in fp32, and time it."""
    from vs_svsr.engine import devices
    from vs_svsr.jobs import device_check

    precision = devices.choose_precision(None, devices.choose_device(device))
    psnr = device_check.measure_psnr(filter_name, model, device, precision)
    summary = f"{filter_name} {model} in {precision}: {psnr:.1f} dB against the CPU"
    if not psnr >= MIN_PSNR:  # NaN fails too
        is_fp32_correct = (
            precision != "fp32" and device_check.measure_psnr(filter_name, model, device, "fp32") >= MIN_PSNR
        )
        remedy = (
            "pass --precision fp32, which is correct" if is_fp32_correct else "update the driver, or pass --device cpu"
        )
        raise SvsrError(f"{summary}, under the required {MIN_PSNR} dB; {remedy}, and send this report to the project.")
    throughput = device_check.measure_throughput(filter_name, model, device, precision)
    width, height = device_check.THROUGHPUT_SIZE
    return f"{summary}, {throughput:.1f} pairs a second at {width}×{height} ×{device_check.SCALE}"


def list_encoders() -> str:
    """Return the `--encoder` names that PyAV's FFmpeg was built with."""
    import av

    names = [name for name, encoder in ENCODERS.items() if encoder.codec in av.codecs_available]
    return ", ".join(names) + " (hardware encoders also need their hardware)"


def describe_mv_hevc_support() -> str:
    """Say whether `--layout mv-hevc` works. Most users do not need it, so its absence is not a problem."""
    from vs_svsr.media.output import mv_hevc

    if problem := mv_hevc.find_x265_problem():
        return f"optional, and unavailable, because {problem}; for --layout mv-hevc, {mv_hevc.BUILD_ADVICE}"
    return f"{mv_hevc.find_x265()} has multiview, so --layout mv-hevc is available"


def _can_run_vspipe() -> bool:
    with tempfile.TemporaryDirectory() as temp_directory:
        script = Path(temp_directory, "check.vpy")
        script.write_text("from vapoursynth import core\ncore.svsr.Split(core.std.BlankClip())[0].set_output()\n")
        program = Path(sysconfig.get_path("scripts"), "vspipe")
        return b"Frames:" in subprocess.run([program, "--info", script], capture_output=True, check=False).stdout


def check_vspipe() -> str:
    """vspipe writes its configuration on first use. Where that fails, write it here."""
    if _can_run_vspipe():
        return "runs a script that uses core.svsr"
    link_vspipe()
    if _can_run_vspipe():
        return "is now configured for this Python, and runs a script that uses core.svsr"
    raise SvsrError(
        "vspipe cannot load this Python; install vs-svsr in a Python that has a shared libpython, "
        "and make ~/.config/vapoursynth writable."
    )


def iter_checks() -> Iterator[tuple[str, Check]]:
    """Yield each check with its label."""
    yield "packages", list_packages
    yield "plugins", check_plugins
    yield "device", check_default_device
    yield "models", check_models
    yield "encoders", list_encoders
    yield "mv-hevc", describe_mv_hevc_support
    yield "vspipe", check_vspipe

    from vs_svsr.engine import devices
    from vs_svsr.engine.models import BUNDLED_MODELS

    for device in devices.list_gpus():
        yield device, partial(devices.describe_gpu, device)
        for filter_name, models in BUNDLED_MODELS.items():
            for model in models:
                yield device, partial(check_gpu, device, filter_name, model)


def run(arguments: Namespace) -> int:
    """Print the result of every check. Return the exit status."""
    if arguments.link_vspipe:
        link_vspipe()
    exit_status = 0
    for label, check in iter_checks():
        try:
            status, line = "ok", check()
        except Exception as error:  # one failure must not hide the other checks' results
            message = str(error).strip().rpartition("\n")[2]
            status, line = "PROBLEM", message if isinstance(error, SvsrError) else f"{message}; {REINSTALL}."
            exit_status = 1
        print(f"{status:8}{label:10}{line}")
    return exit_status
