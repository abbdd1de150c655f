import ctypes
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import vapoursynth as vs
from helpers import core, frames_to_clips, get_samples, make_panning_frames
from torch.utils._python_dispatch import TorchDispatchMode

from vs_svsr.engine import engine
from vs_svsr.engine.backends.base import Backend
from vs_svsr.engine.backends.cuda.backend import CudaBackend
from vs_svsr.engine.backends.cuda.launcher import SOURCE_PATH, KernelLauncher, get_data_pointer


class HostLauncher(KernelLauncher):
    """Compiles kernels.cu as C, and runs it on the CPU."""

    def __init__(self, build_directory):
        self.build_directory = build_directory
        self.libraries = {}

    def call_kernel(self, name, config, item_count, arguments):
        if config not in self.libraries:
            path = self.build_directory / f"kernels-{len(self.libraries)}.so"
            flags = ["-shared", "-O1", "-Wall", "-Werror", "-Wno-unused-function", *config.get_compiler_flags()]
            subprocess.run([sys.executable, "-m", "ziglang", "cc", *flags, "-xc", SOURCE_PATH, "-o", path], check=True)
            self.libraries[config] = ctypes.CDLL(path)
        getattr(self.libraries[config], name)(ctypes.c_longlong(item_count), *map(self.convert_argument, arguments))

    @staticmethod
    def convert_argument(argument):
        if isinstance(argument, torch.Tensor):
            return ctypes.c_void_p(get_data_pointer(argument))
        return ctypes.c_int(argument) if isinstance(argument, int) else ctypes.c_float(argument)


class HostCudaBackend(CudaBackend):
    """The CUDA backend on a CPU, with the generic backend's methods in place of those that need streams."""

    __init__ = Backend.__init__
    use_stream = Backend.use_stream
    upload_planes = Backend.upload_planes
    start_download = Backend.start_download


class OperatorLog(TorchDispatchMode):
    """Records the name and the arguments of each ATen operator that runs within this context."""

    MATRIX_OPERATORS = frozenset({"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot"})

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append((operator.overloadpacket.__name__, args))
        return operator(*args, **(kwargs or {}))


@pytest.fixture
def operator_log():
    return OperatorLog()


@pytest.fixture(scope="session")
def host_launcher(tmp_path_factory):
    return HostLauncher(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def host_cuda_backend(host_launcher, monkeypatch, stub_graphs):
    def convolve_add_relu(x, weight, skip=0, alpha=1, **options):
        assert x.shape[1] % 8 == 0
        return F.conv2d(x, weight, **options).add(skip, alpha=alpha).relu()

    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", convolve_add_relu)
    monkeypatch.setattr(torch, "cudnn_convolution_relu", convolve_add_relu)
    backend = HostCudaBackend(torch.device("cpu"))
    backend.launcher = host_launcher
    return backend


@pytest.fixture
def use_backend(monkeypatch):
    """Return a function that makes all engines that are created afterwards use the given backend."""
    return lambda backend: monkeypatch.setattr(engine, "get_backend", lambda device: backend)


@pytest.fixture
def upscale_on_backend(use_backend):
    """Return a function that upscales a short clip, and returns the samples of three pairs in 8-bit units."""

    def upscale(backend, filter_name, model, format, scale, precision, tile, size=(36, 30)):
        use_backend(backend)
        eyes = frames_to_clips(make_panning_frames(size=size, step=(3, 4), parallax=(4, 1)), format)
        outputs = getattr(core.svsr, filter_name)(
            *eyes, scale, model, str(backend.device), precision=precision, tile=tile, sc_threshold=1
        )
        max_value = 2 ** eyes[0].format.bits_per_sample - 1 if eyes[0].format.sample_type == vs.INTEGER else 1
        return np.array([get_samples(eye, n) for n in (0, 2, 3) for eye in outputs]) * (255 / max_value)

    return upscale


@pytest.fixture
def many_core_threads():
    previous_count = core.num_threads
    core.num_threads = 16
    yield
    core.num_threads = previous_count


@pytest.fixture
def call_counts(monkeypatch):
    """Count the frames that engines encode and infer, under the keys "encode" and "infer"."""
    counts = Counter()

    def count_calls(key, method):
        def call_method(*arguments):
            counts[key] += 1
            return method(*arguments)

        return call_method

    monkeypatch.setattr(engine.Engine, "_encode_frame", count_calls("encode", engine.Engine._encode_frame))
    monkeypatch.setattr(engine.Engine, "_infer_frame", count_calls("infer", engine.Engine._infer_frame))
    return counts


@pytest.fixture
def tf32_matmul():
    """Allow TF32 for the whole process, as vsrealesrgan and other filters do."""
    previous_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision(previous_precision)
