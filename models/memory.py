"""Giving memory back to the system. The C library would keep what each thread has freed for that thread."""

import ctypes
import math
import mmap
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike


def lazy_zeros(*shape: int, dtype: DTypeLike) -> np.ndarray:
    """They take memory only where they are written, and give it all back when they are freed."""
    count = math.prod(shape)
    pages = mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize), access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # as NumPy asks for its own large arrays, where Linux allows it
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype, count).reshape(shape)


def release_freed_memory() -> None:
    with suppress(AttributeError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
