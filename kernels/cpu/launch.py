"""Compiling, caching and running Numba kernels on all of torch's threads."""

import hashlib
import math
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import register_jitable
from torch import Tensor

from .simd import Array, Code, intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's fallback thread pool aborts the process when two threads enter it at once.
_POOL = threading.Lock()
_FRESH_NUMBERS = 8 << 20  # from 32 MB, glibc maps new memory for every allocation
_NO_ALLOCATION: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def subroutine(function: Function) -> Function:
    """Mark a function that kernels call. It cannot allocate, so its array views cost no reference counts."""
    register_jitable(no_cfunc_wrapper=True, **_NO_ALLOCATION)(function)
    return function


def inlined(function: Function) -> Function:
    """A subroutine so small that passing it an array, which is seven words, would outweigh its work."""
    register_jitable(no_cfunc_wrapper=True, forceinline=True, **_NO_ALLOCATION)(function)
    return function


def cached_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit`, with the machine code kept on disk wherever there is a place to write it."""
    return _cached(numba.njit, function, **options)


def _cached(compiler: Code, function: Callable[..., Any], **options: Any) -> Any:
    try:
        return compiler(cache=True, **options)(function)
    except RuntimeError:
        return compiler(**options)(function)


@intrinsic
def take_ticket(_: Code, counter: Code) -> Code:
    """`counter[0]`, which is then one more. No two threads get the same number."""

    def emit(context: Code, builder: Code, _: Code, arguments: Code) -> Code:
        data = context.make_array(counter)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), emit


@intrinsic
def _pin(_: Code, value: Code) -> Code:
    """Park `value` on the stack: a parallel loop can share its address, but not a nested tuple itself."""

    def emit(context: Code, builder: Code, _: Code, arguments: Code) -> Code:
        slot = cgutils.alloca_once(builder, context.get_data_type(value))
        context.pack_value(builder, value, arguments[0], slot)
        return slot

    return types.CPointer(value)(value), emit


@intrinsic
def _call(_: Code, address: Code, index: Code, pinned: Code) -> Code:
    """Call the C function at `address` with `index` and the members of a pinned tuple."""

    def emit(context: Code, builder: Code, _: Code, arguments: Code) -> None:
        members = cgutils.unpack_tuple(builder, context.unpack_value(builder, pinned.dtype, arguments[2]))
        passed = [arguments[1], *members]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in passed])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), passed)

    return types.void(types.intp, types.intp, pinned), emit


class Kernel:
    """Runs `task(index, *arguments)` for each index; a thread takes the next one as soon as it is free.

    The first call fixes the argument types, with any strides, so no later input compiles anything.
    """

    def __init__(self, task: Callable[..., None]) -> None:
        self._task, self._compiling = task, threading.Lock()
        self._run: Callable[..., None] | None = None

    def __call__(self, tasks: int, *arguments: Any) -> None:
        workers = workers_for(tasks)
        with self._compiling:  # not under the pool's lock, so other kernels run meanwhile
            if self._run is None:
                self._run = self._compile(_numba_type(arguments))
        if workers == 1:
            self._run(self._compiled_task.address, workers, tasks, arguments)
            return
        with _POOL:
            numba.set_num_threads(workers)
            self._run(self._compiled_task.address, workers, tasks, arguments)

    def _compile(self, argument_types: Code) -> Callable[..., None]:
        # The loop calls the task by address. Linked in, it would be optimised again in each of four wrappers.
        name = f"{self._task.__name__}_{_fingerprint(Path(self._task.__code__.co_filename).parent)}"
        as_c_function = partial(numba.cfunc, types.void(types.intp, *argument_types))
        self._compiled_task = _cached(as_c_function, _renamed(self._task, name), **_NO_ALLOCATION)
        run = cached_jit(_renamed(_run_tasks, f"run{name}"), parallel=True, nogil=True, no_cfunc_wrapper=True)
        return run.compile((types.intp, types.intp, types.intp, argument_types))


def _run_tasks(task: int, workers: int, tasks: int, arguments: tuple[Any, ...]) -> None:
    counter, shared = np.empty(1, np.int64), _pin(arguments)
    counter[0] = 0  # np.zeros would become a parallel loop of its own
    if workers == 1:  # without the pool, so any number of threads may do this at once
        for index in range(tasks):
            _call(task, index, shared)
        return
    for _ in numba.prange(workers):
        index = take_ticket(counter)
        while index < tasks:
            _call(task, index, shared)
            index = take_ticket(counter)


def workers_for(tasks: int) -> int:
    return max(1, min(tasks, torch.get_num_threads(), _pool_size()))


@cache
def _fingerprint(folder: Path) -> str:
    """Numba dates its cache by one file, but a kernel takes code from its whole folder and from this one."""
    files = [file for place in (folder, Path(__file__).parent) for file in sorted(place.glob("*.py"))]
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def _renamed(function: Any, name: str) -> Callable[..., None]:
    """A copy that Numba caches under `name`."""
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    copy.__qualname__ = name
    return copy


@cache
def _pool_size() -> int:
    """Start Numba's pool. It shares OpenMP with torch, and would overwrite torch's thread count."""
    threads = torch.get_num_threads()
    size = numba.get_num_threads()
    torch.set_num_threads(threads)
    return size


def _numba_type(value: Any) -> Code:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_numba_type(member) for member in value], type(value))
    kind: Code = numba.typeof(value)
    return kind.copy(layout="A") if isinstance(kind, types.Array) else kind


def new_result(shape: Sequence[int]) -> Tensor:
    """Uninitialised float32. In a large one, page faults would take longer than the kernel."""
    if math.prod(shape) < _FRESH_NUMBERS:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    return torch.from_numpy(np.empty(shape, np.float32))  # NumPy asks for huge pages, and torch does not


def floats(tensor: Tensor) -> Array:
    """`tensor` as a float32 array whose last axis is contiguous; a view where possible."""
    tensor = tensor.detach().float()
    return (tensor if tensor.stride(-1) == 1 else tensor.contiguous()).numpy()


def chunk_count(offsets: Array, size: int) -> int:
    """How many indices `find_chunk` needs to cover every row in chunks of `size`."""
    return int(offsets[-1]) // size + len(offsets) - 1


@subroutine
def find_chunk(offsets: Array, size: int, index: int) -> tuple[int, int, int]:
    """The row of a chunk, and its start and stop within that row. A row's last chunk may be empty."""
    # Row b's chunks are numbered from offsets[b] // size + b, so no table of chunks is needed.
    row, after = 0, len(offsets) - 1
    while after - row > 1:
        middle = (row + after) >> 1
        if offsets[middle] // size + middle <= index:
            row = middle
        else:
            after = middle
    length = offsets[row + 1] - offsets[row]
    start = min((index - offsets[row] // size - row) * size, length)
    return row, start, min(start + size, length)


def group_count(offsets: Array, size: int) -> int:
    """How many indices `find_group` needs to cover every row."""
    return (int(offsets[-1]) + len(offsets) - 2) // size + 1


@subroutine
def find_group(offsets: Array, size: int, index: int) -> tuple[int, int]:
    """A range of whole rows with about `size` entries in all. A row counts as one entry more than it has."""
    return _first_row_from(offsets, index * size), _first_row_from(offsets, (index + 1) * size)


@subroutine
def _first_row_from(offsets: Array, place: int) -> int:
    row, after = 0, len(offsets) - 1
    while row < after:
        middle = (row + after) >> 1
        if offsets[middle] + middle < place:
            row = middle + 1
        else:
            after = middle
    return row
