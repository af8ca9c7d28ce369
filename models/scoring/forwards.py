"""Which way a network is run, on which device and in which precision."""

import logging
from typing import TypeGuard, get_args

import numpy as np
import torch

from ...kernels.dispatch import backend_for
from ..embeddings.table import Table
from ..errors import InputError
from ..networks.network import Network
from ..networks.settings import Precision
from ..networks.transformer import Transformer
from .forward import Forward
from .fused.forward import FusedForward, is_fusable
from .fused.products import PRECISIONS

_WIDEST_IN_FLOAT32 = 256  # without tensor cores, wider products are left to cuBLAS
_log = logging.getLogger(__name__)


def forward_for(
    network: Network,
    table: Table,
    by_count: np.ndarray,
    precision: Precision,
    history_bytes: int,
    with_term: bool,
) -> Forward:
    """by_count: the table's rows, popular first."""
    device = table.device
    if precision not in get_args(Precision):
        raise InputError(f"the precision must be one of {', '.join(get_args(Precision))}, not {precision!r}")
    if with_term:
        if precision != "float32" or history_bytes:
            _log.info("This version has a candidate-aware term, so it runs in float32 with no history cache")
        return Forward(network, with_term)
    if backend_for(device) == "triton" and _suits_the_gpu_kernels(network, device, precision):
        from .gpu.forward import GpuForward  # Triton loads slowly, and only Linux has it

        return GpuForward(network, device, getattr(torch, precision), history_bytes)
    if device.type == "cpu" and is_fusable(network):
        if precision not in PRECISIONS:
            raise InputError(f"--precision {precision}: this CPU has only {' and '.join(PRECISIONS)}")
        return FusedForward(network, table.vectors, by_count, history_bytes, precision)
    if precision != "float32":
        raise InputError(f"--precision {precision} is not available for this model on {device}; use float32")
    return Forward(network)


def _suits_the_gpu_kernels(
    network: Network, device: torch.device, precision: Precision
) -> TypeGuard[Transformer]:
    if type(network) is not Transformer:  # they would ignore whatever a subclass changes
        return False
    if precision == "float32":
        return network.user_norm.normalized_shape[0] <= _WIDEST_IN_FLOAT32
    return precision == "float16" or (
        precision == "bfloat16" and torch.cuda.get_device_capability(device)[0] >= 8
    )
