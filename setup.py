"""Builds the native plugin into vapoursynth/plugins, where VapourSynth loads it from.

Zig compiles it, so no system compiler is needed. Set SVSR_PLATFORM to cross-compile for another platform.
"""

import os
import platform
import runpy
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from setuptools import Distribution, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.command.editable_wheel import editable_wheel
from wheel.wheelfile import WheelFile

# Zig's target, the wheel's tag, and the library's suffix.
PLATFORMS = {
    "linux-x86_64": ("x86_64-linux-gnu.2.28", "manylinux_2_28_x86_64", "so"),
    "linux-arm64": ("aarch64-linux-gnu.2.28", "manylinux_2_28_aarch64", "so"),
    "windows-x86_64": ("x86_64-windows-gnu", "win_amd64", "dll"),
    "darwin-arm64": ("aarch64-macos.13.0", "macosx_13_0_arm64", "dylib"),
}
MACHINE = platform.machine().lower().replace("amd64", "x86_64").replace("aarch64", "arm64")
PLATFORM = os.environ.get("SVSR_PLATFORM", f"{platform.system().lower()}-{MACHINE}")
if PLATFORM not in PLATFORMS:
    sys.exit(f"platform {PLATFORM} is not supported; set SVSR_PLATFORM to one of {', '.join(PLATFORMS)}.")
ZIG_TARGET, WHEEL_TAG, LIBRARY_SUFFIX = PLATFORMS[PLATFORM]
PLUGIN_PATH = f"vapoursynth/plugins/svsr.{LIBRARY_SUFFIX}"


def compile_plugin(version: str) -> bytes:
    """Compile filters/svsr.c for `PLATFORM`, with the package's `version`. Return the shared library's content."""
    signatures = runpy.run_path("vs_svsr/plugin/signatures.py")["SIGNATURES"]
    table = "".join(f'{{"{name}", "{arguments}", "{result}"}},\n' for name, (arguments, result) in signatures.items())
    major, minor = version.split(".")[:2]
    with tempfile.TemporaryDirectory() as temp_directory:
        Path(temp_directory, "signatures.inc").write_text(table)
        library = Path(temp_directory, f"svsr.{LIBRARY_SUFFIX}")
        headers = distribution("vapoursynth").locate_file("vapoursynth/include")
        flags = ["-shared", "-O2", "-s", f"-DMAJOR={major}", f"-DMINOR={minor}"]
        flags += [f"-I{headers}", f"-I{temp_directory}"]
        zig = [sys.executable, "-m", "ziglang", "cc", "-target", ZIG_TARGET]
        subprocess.run([*zig, *flags, "filters/svsr.c", "-o", library], check=True)
        return library.read_bytes()


class BinaryDistribution(Distribution):
    """Makes setuptools run build_ext and build a platform wheel, although there is no Python extension."""

    def has_ext_modules(self) -> bool:
        return True


class BuildPlugin(build_ext):
    """Compiles the plugin into the build directory."""

    def run(self) -> None:
        for stale_path in Path(self.build_lib).glob("vapoursynth/plugins/*"):  # from a build for another platform
            stale_path.unlink()
        if not self.editable_mode:
            Path(self.build_lib, PLUGIN_PATH).parent.mkdir(parents=True, exist_ok=True)
            Path(self.build_lib, PLUGIN_PATH).write_bytes(compile_plugin(self.distribution.get_version()))


class AnyPythonWheel(bdist_wheel):
    """Tags the wheel for one platform and every Python 3, because the plugin does not link to Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", WHEEL_TAG


class EditableWheel(editable_wheel):
    """Adds the plugin to an editable wheel, because VapourSynth does not search the source directory."""

    def run(self) -> None:
        super().run()
        [path] = Path(self.dist_dir).glob("*.whl")
        with WheelFile(path) as wheel:
            files = {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/RECORD")}
        files[PLUGIN_PATH] = compile_plugin(self.distribution.get_version())
        with WheelFile(path, "w") as wheel:
            for name, content in files.items():
                wheel.writestr(name, content)


setup(
    packages=[*find_packages(include=["vs_svsr*"]), "vs_svsr_weights"],
    package_dir={"vs_svsr": "vs_svsr", "vs_svsr_weights": "weights"},
    package_data={"": ["py.typed", "*.cu", "*.html", "*.safetensors", "README.md"]},
    distclass=BinaryDistribution,
    cmdclass={"build_ext": BuildPlugin, "bdist_wheel": AnyPythonWheel, "editable_wheel": EditableWheel},
)
