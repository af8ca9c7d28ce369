"""Choosing where to compute."""

import os
import tempfile

import torch

from .errors import InputError


def choose_device(name: str | torch.device) -> torch.device:
    """The name auto takes a GPU if there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"the device must be auto, cpu or cuda, not {name!r}") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError("device cuda was asked for, but PyTorch finds no GPU; use the device cpu or auto")
    if device.type == "cuda" and not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        os.environ.setdefault("TRITON_CACHE_DIR", tempfile.mkdtemp(prefix="jagrank-triton-"))
    return device


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"{device} ({torch.get_num_threads()} threads)"
