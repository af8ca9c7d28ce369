"""Operators over rows of different lengths, with no padding, for the CPU and the GPU."""

from .attention import jagged_attention
from .jagged import Jagged

__all__ = ["Jagged", "jagged_attention"]
