"""The cache of compiled code, and bounds checks."""

import re
from pathlib import Path

from .test_targets import ROOT, python

CALLER = """
from jagrank.kernels.jit import Kernel, cached_jit
from .helper import helper

@cached_jit
def plain():
    return helper()

@Kernel
def task(index, out):
    out[index] = helper()
"""
HELPER = """
from jagrank.kernels.jit import subroutine
from .constants import BASE

@subroutine
def helper():
    return """
RUN = """
import numpy
from stale.caller import plain, task
task(1, out := numpy.zeros(1, int))
print(plain(), out[0], len(plain.stats.cache_hits))
"""


def test_a_change_to_a_helper_or_a_constant_in_another_file_is_never_missed(tmp_path):
    (package := tmp_path / "stale").mkdir()
    (package / "caller.py").write_text(CALLER)

    def run(base, formula):
        (package / "constants.py").write_text(f"BASE = {base}")
        (package / "helper.py").write_text(HELPER + formula)
        return python("-B", "-c", f"import sys; sys.path.append({str(tmp_path)!r})\n{RUN}").split()

    assert run(1, "BASE") == ["1", "1", "0"]
    assert run(2, "BASE") == ["2", "2", "0"]
    assert run(2, "-BASE") == ["-2", "-2", "0"]
    assert run(2, "-BASE") == ["-2", "-2", "1"]


def test_all_compiled_code_goes_through_that_cache():
    files = [file for top in ("kernels", "models", "service") for file in (ROOT / top).rglob("*.py")]
    direct = {
        file.relative_to(ROOT).parent for file in files if re.search(r"\b(njit|cfunc)\b", file.read_text())
    }
    assert direct == {Path("kernels/jit")}
