"""Decorators that compile the CPU kernels with Numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import torch
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]
SUPPORTED_DTYPES = torch.float32, torch.bfloat16

# No kernel allocates or divides by zero. Omitting the support for those shortens compilation.
JIT_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def compile_kernel[F: Callable[..., None]](function: F) -> F:
    """Compile `function` on its first call, and cache it on disk. It releases the GIL."""
    compiled = njit(function, nogil=True, **JIT_OPTIONS)
    with suppress(RuntimeError):  # no cache directory is writable, so each process compiles it again
        compiled.enable_caching()
    return cast(F, compiled)


def compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for inlining into kernels. Python cannot call the result."""
    return cast(F, njit(function, forceinline=True, no_cpython_wrapper=True, **JIT_OPTIONS))
