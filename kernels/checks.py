"""Argument checks that operators share. The kernels trust their input, so these guard memory too."""

import numpy as np
import torch
from torch import Tensor

from .jagged import Jagged, Layout


def require_jagged(name: str, argument: object, axes: str | None = None) -> None:
    """`axes` names the axes that the values must have, such as "L, D"."""
    if not isinstance(argument, Jagged):
        raise TypeError(f"{name} must be a Jagged, not {type(argument).__name__}")
    if axes is not None and argument.values.ndim != axes.count(",") + 1:
        raise ValueError(f"{name}.values must have the shape [{axes}], not {list(argument.values.shape)}")


def require_shape(name: str, tensor: Tensor, *shape: int | str) -> None:
    """A string stands for any size."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    sizes = zip(shape, tensor.shape, strict=False)
    if tensor.ndim != len(shape) or any(not isinstance(want, str) and want != got for want, got in sizes):
        raise ValueError(
            f"{name} must have the shape [{', '.join(map(str, shape))}], not {list(tensor.shape)}"
        )


def require_same_device(name: str, tensor: Tensor, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(f"{name} is on {tensor.device}, but the other arguments are on {other.device}")


def require_same_dtype(name: str, tensor: Tensor, other: Tensor) -> None:
    if tensor.dtype != other.dtype:
        raise TypeError(f"{name} is {tensor.dtype}, but the other arguments are {other.dtype}")


def require_alike(**tensors: Tensor) -> None:
    """One floating-point type on one device."""
    first = next(iter(tensors.values()))
    for name, tensor in tensors.items():
        require_same_device(name, tensor, first)
        if not tensor.is_floating_point():
            raise TypeError(f"{name} must be floating point, not {tensor.dtype}")
        require_same_dtype(name, tensor, first)


def require_square_rows(name: str, blocks: Jagged) -> None:
    if torch.compiler.is_compiling():  # the kernels round each side down, and so stay in bounds
        return
    lengths = np.diff(blocks.layout.host_offsets.numpy())
    if (wrong := np.sqrt(lengths).round() ** 2 != lengths).any():
        row = wrong.argmax()
        raise ValueError(f"{name} must hold square blocks, but row {row} has {lengths[row]} entries")


def require_same_row_count(names: str, a: Jagged, b: Jagged) -> None:
    if len(a) != len(b):
        raise ValueError(f"{names} must have the same number of rows, not {len(a)} and {len(b)}")


def same_offsets(a: Layout, b: Layout) -> bool:
    if a.offsets.shape != b.offsets.shape:
        return False
    # A trace cannot read offsets. Equal totals, which callers check, still keep every access in bounds.
    return torch.compiler.is_compiling() or a is b or torch.equal(a.host_offsets, b.host_offsets)


def require_same_rows(names: str, a: Jagged, b: Jagged) -> None:
    require_same_row_count(names, a, b)
    if not same_offsets(a.layout, b.layout) or a.values.shape[0] != b.values.shape[0]:
        raise ValueError(f"{names} must have the same offsets")


def int64_per_entry(name: str, numbers: Tensor | Jagged, owner: Jagged) -> Tensor:
    """One integer for each entry of `owner`, as a contiguous int64 tensor."""
    tensor = numbers.values if isinstance(numbers, Jagged) else numbers
    require_shape(name, tensor, owner.values.shape[0])
    require_same_device(name, tensor, owner.values)
    if tensor.is_floating_point() or tensor.dtype == torch.bool:
        raise TypeError(f"{name} must be integers, not {tensor.dtype}")
    return tensor.long().contiguous()
