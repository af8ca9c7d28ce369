"""Fair races: the same inputs, results compared first, a warm-up, and then turn about."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from . import Row

Call = Callable[[], Any]

_MIN_ROUNDS = 5
_SECONDS_EACH = 0.4
_TURN_SECONDS = 0.01


class Peer(NamedTuple):
    """A peer whose result has another layout than ours. `convert` brings it into ours, and is not timed."""

    call: Call
    convert: Callable[[Any], Any]


class Timing(NamedTuple):
    """Seconds for one call."""

    p20: float
    median: float
    p80: float


def compare(
    case: str,
    ours: Call,
    peers: Mapping[str, Call | Peer],
    device: torch.device,
    quick: bool = False,
    tolerance: float = 1e-4,
) -> list[Row]:
    """A timing row for each peer. Calls return a tensor, or a sequence of tensors."""
    calls, expected = {"ours": ours}, ours()
    for name, peer in peers.items():
        call, convert = peer if isinstance(peer, Peer) else (peer, lambda result: result)
        require_agreement(f"{case}: {name}", convert(call()), expected, tolerance)
        calls[name] = call
    timings = measure(calls, device, quick)
    own = timings.pop("ours")
    return [
        {
            "case": case,
            "peer": name,
            "speedup": theirs.median / own.median,
            "ours_ms": 1e3 * own.median,
            "peer_ms": 1e3 * theirs.median,
            "ours_ms_quantiles": {"p20": 1e3 * own.p20, "p80": 1e3 * own.p80},
            "peer_ms_quantiles": {"p20": 1e3 * theirs.p20, "p80": 1e3 * theirs.p80},
        }
        for name, theirs in timings.items()
    ]


def require_agreement(who: str, theirs: Any, ours: Any, tolerance: float) -> None:
    """`tolerance` is a share of each tensor's largest magnitude."""
    if isinstance(ours, tuple | list):
        for pair in zip(theirs, ours, strict=True):
            require_agreement(who, *pair, tolerance)
        return
    theirs, ours = (torch.as_tensor(x).detach().cpu() for x in (theirs, ours))
    if theirs.shape != ours.shape:
        raise ValueError(f"{who} gives the shape {list(theirs.shape)}, but ours is {list(ours.shape)}")
    if ours.numel() and not (error := (theirs - ours).abs().max()) <= tolerance * ours.abs().max():
        raise ValueError(f"{who} differs from ours by {error:.3g}")


def measure(calls: Mapping[str, Call], device: torch.device, quick: bool = False) -> dict[str, Timing]:
    """The calls take turns, so that noise falls on all alike. A short one repeats within its turn."""
    if quick:
        return {name: Timing(*[_seconds(call, device)] * 3) for name, call in calls.items()}
    for call in calls.values():
        call()
    samples: dict[str, list[float]] = {name: [] for name in calls}
    rounds, deadline = 0, time.perf_counter() + _SECONDS_EACH * len(calls)
    while rounds < _MIN_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for name, call in calls.items():
            turn_ends = time.perf_counter() + _TURN_SECONDS
            samples[name].append(_seconds(call, device))
            while time.perf_counter() < turn_ends:
                samples[name].append(_seconds(call, device))
    return {
        name: Timing(*np.quantile(seconds, (0.2, 0.5, 0.8)).tolist()) for name, seconds in samples.items()
    }


def _seconds(call: Call, device: torch.device) -> float:
    _wait_for(device)
    start = time.perf_counter()
    call()
    _wait_for(device)
    return time.perf_counter() - start


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
