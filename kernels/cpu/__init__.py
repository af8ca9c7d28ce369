"""The operators' CPU back end: Numba kernels, written with the tools of `jit`."""
