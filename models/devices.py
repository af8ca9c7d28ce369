"""Choosing where to compute."""

import logging
import os
import re
import subprocess
import sys
import tempfile
from functools import cache

import torch

from .errors import InputError

_TRIAL = """
import torch
x = torch.ones(8, 8, device="cuda")
assert (x @ x).sum().item() == 512
print(torch.cuda.mem_get_info()[0])
"""
_log = logging.getLogger(__name__)


def choose_device(name: str | torch.device) -> torch.device:
    """The name auto takes a GPU if there is one that works."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and free_gpu_bytes() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"the device must be auto, cpu or cuda, not {name!r}") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError("device cuda was asked for, but PyTorch finds no GPU; use the device cpu or auto")
    if device.type == "cuda" and not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        os.environ.setdefault("TRITON_CACHE_DIR", tempfile.mkdtemp(prefix="jagrank-triton-"))
    return device


@cache
def free_gpu_bytes() -> int:
    """0 if a kernel fails. Another process tries, since any use of CUDA would make this one unfit to fork."""
    tried = subprocess.run([sys.executable, "-c", _TRIAL], capture_output=True, text=True, check=False)
    if tried.returncode:
        errors = re.findall(r"(?m)^[\w.]*Error: .*", tried.stderr) or [f"exit status {tried.returncode}"]
        _log.warning("Using the CPU, since a kernel failed on the GPU: %s", errors[-1])
    return 0 if tried.returncode else int(tried.stdout.split()[-1])


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"{device} ({torch.get_num_threads()} threads)"
