"""How much memory there is, and giving it back to the system."""

import ctypes
import math
import mmap
import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

_M_ARENA_MAX = -8  # of glibc's mallopt


def memory_size(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    size = sys.maxsize
    with suppress(AttributeError):  # Windows has no sysconf
        size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in "memory.max", "memory/memory.limit_in_bytes":  # of cgroup v2, and of v1
        with suppress(OSError, ValueError):  # it reads "max" where there is none
            size = min(size, int((cgroup / file).read_text()))
    return size


def lazy_zeros(*shape: int, dtype: DTypeLike) -> np.ndarray:
    """They take memory only where they are written, and give it all back when they are freed."""
    count = math.prod(shape)
    pages = mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize), access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # as NumPy asks for its own large arrays, where Linux allows it
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype, count).reshape(shape)


def use_one_heap() -> None:
    """Make all the threads that start from now on allocate from one heap.

    glibc gives each thread a heap of its own, and can return the free end of only the first.
    A server that loads versions in new threads would so grow by tens of megabytes for each.
    """
    with suppress(AttributeError, TypeError):  # only glibc has it
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_freed_memory() -> None:
    """Return the heap's free pages to the system. The C library would keep them."""
    with suppress(AttributeError, TypeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
