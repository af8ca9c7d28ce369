"""Numba kernels, written over explicit SIMD vectors."""
