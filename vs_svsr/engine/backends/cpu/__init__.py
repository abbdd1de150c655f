"""The CPU backend, with its Numba kernels."""
