"""Sharing out the CPU's cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import torch

Batch = TypeVar("Batch")
Prepared = TypeVar("Prepared")
Result = TypeVar("Result")


def respect_cpu_limit(cgroup: Path = Path("/sys/fs/cgroup")) -> None:
    """Torch counts the host's cores. In a container, more threads than the quota only get throttled."""
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:  # of cgroup v2, and of v1
        with suppress(OSError, ValueError):  # where there is no quota, it reads "max" or -1
            quota, period = map(int, " ".join((cgroup / file).read_text() for file in files).split())
            if quota > 0 and "OMP_NUM_THREADS" not in os.environ:
                torch.set_num_threads(max(1, min(torch.get_num_threads(), quota // period)))


def leave_a_core() -> None:
    """Keep one core for the event loop.

    A kernel's threads wait for each other, so one that shares a core slows all.
    """
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() - 1))


@contextmanager
def one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def side_by_side(
    prepare: Callable[[Batch], Prepared], finish: Callable[[Prepared], Result], batches: Iterable[Batch]
) -> Iterator[Result]:
    """Each of torch's threads finishes a whole batch, so none waits for another.

    The caller's thread prepares them meanwhile: Python's lock would make any other stop and start.
    """
    threads, batches = torch.get_num_threads(), iter(batches)
    first = list(islice(batches, 2 if threads > 1 else 0))
    prepared = map(prepare, chain(first, batches))
    if len(first) < 2:
        yield from map(finish, prepared)
        return
    running: deque[Future[Result]] = deque()
    try:
        with ThreadPoolExecutor(threads, "jagrank-batch", _use_one_thread) as pool:
            for batch in prepared:
                running.append(pool.submit(finish, batch))
                if len(running) > 2 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    finally:
        torch.set_num_threads(threads)  # the workers' setting would also hold for every later thread


def _use_one_thread() -> None:
    torch.get_num_threads()  # a thread's first call resets its count
    torch.set_num_threads(1)
