"""The CUDA backend, with its CuPy kernels and CUDA graphs."""
