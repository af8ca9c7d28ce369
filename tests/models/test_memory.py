"""Giving memory back to the system."""

import platform
import subprocess
import sys

import pytest

# Freeing a large block first raises the size up to which glibc uses its heaps, as loading a version does.
PROGRAM = """
import threading
from pathlib import Path
from jagrank.models.memory import release_freed_memory, use_one_heap

def private_mib():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) >> 10

def load():
    with turn:
        len(b"x" * (25 << 20))
    all_alive.wait()

use_one_heap()
len(b"x" * (30 << 20))
before, turn, all_alive = private_mib(), threading.Lock(), threading.Barrier(6)
threads = [threading.Thread(target=load) for _ in range(6)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
release_freed_memory()
print(private_mib() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other C libraries have other heaps")
def test_what_threads_have_freed_is_returned():
    assert int(subprocess.check_output([sys.executable, "-c", PROGRAM])) < 10
