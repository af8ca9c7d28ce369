"""What every attention back end is told, beside the queries, keys and values."""

from typing import NamedTuple

from torch import Tensor

MAX_HEAD_SIZE = 256
MAX_TIME_GAP = 2**31 - 1
NO_WINDOW = 2**30


class AttentionSpec(NamedTuple):
    q_offsets: Tensor
    k_offsets: Tensor
    key_limit: Tensor | None
    position_bias: Tensor | None
    time_bias: Tensor | None
    q_times: Tensor | None
    k_times: Tensor | None
    max_queries: int
    max_keys: int
    causal: bool
    window: int
    scale: float
    silu_divisor: float  # 0 selects softmax


SCHEMA = (
    "Tensor q_offsets, Tensor k_offsets, Tensor? key_limit, Tensor? position_bias, Tensor? time_bias, "
    "Tensor? q_times, Tensor? k_times, SymInt max_queries, SymInt max_keys, bool causal, int window, "
    "float scale, float silu_divisor"
)
