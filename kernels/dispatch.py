"""Registering operators with torch, and choosing the back end that runs them."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

import torch
from torch import Tensor

Backend = Literal["numba", "triton", "reference"]
_PACKAGES = {"numba": "cpu", "triton": "gpu"}
_KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_HAS_TRITON = find_spec("triton") is not None
_LIBRARY = torch.library.Library("jagrank", "FRAGMENT")


def backend_for(device: torch.device) -> Backend:
    if device.type == "cpu":
        return "numba"
    return "triton" if device.type == "cuda" and _HAS_TRITON else "reference"


def has_kernel(tensor: Tensor) -> bool:
    return tensor.dtype in _KERNEL_DTYPES and backend_for(tensor.device) != "reference"


def as_matrix(values: Tensor) -> Tensor:
    """[N, ...] as the [N, D] that kernels take."""
    return values.flatten(1) if values.ndim > 1 else values[:, None]


def kernel_module(name: str, tensor: Tensor) -> Any:
    """The module of that name under cpu/ or gpu/. Imported on first use: both compilers load slowly."""
    return _import(f".{_PACKAGES[backend_for(tensor.device)]}.{name}")


@cache
def _import(name: str) -> Any:
    return import_module(name, __package__)


def define(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Register `torch.ops.jagrank.<name>`. `fake` returns empty results of the right shapes, for tracing."""
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"jagrank::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.jagrank, name).default
