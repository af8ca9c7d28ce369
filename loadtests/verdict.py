"""What a soak saw, and the conditions that it must meet."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

OVERLOAD = 2
_LEAST_OFFERED = 0.95
_LEAST_GOODPUT = 0.7
_PROBE_SECONDS = 1.0
_MOST_GROWTH = 0.05


@dataclass
class Record:
    """Of one phase. Status 0 stands for no reply."""

    seconds: float = 0.0  # of sending
    overtime: float = 0.0  # from then until the last reply
    statuses: Counter[int] = field(default_factory=Counter)
    wrong_replies: Counter[str] = field(default_factory=Counter)
    vanished: int = 0
    swaps: Counter[int] = field(default_factory=Counter)  # by status
    probes: list[float] = field(default_factory=list)  # seconds; infinite for one that failed
    memory: list[float] = field(default_factory=list)  # the server's private bytes, once a second
    acknowledged: set[str] = field(default_factory=set)  # event ids

    @property
    def goodput(self) -> float:
        return self.statuses[200] / (self.seconds + self.overtime)


class Check(NamedTuple):
    passed: bool
    condition: str
    figures: str


def judge(peak: float, soak: Record, stored: set[str], exit_code: int | None) -> list[Check]:
    """`stored` holds the ids that outlived a kill -9; `exit_code` is None if the server ran until then."""
    offered, lost = soak.statuses.total() / soak.seconds, soak.acknowledged - stored
    slowest = max(soak.probes, default=float("inf"))
    return [
        Check(exit_code is None, "the server stays up", f"exit code {exit_code}" if exit_code else ""),
        Check(
            offered >= _LEAST_OFFERED * OVERLOAD * peak,
            f"the load is {OVERLOAD} times the peak",
            f"{offered:,.0f}/s against {peak:,.0f}/s, and {soak.vanished:,} clients that vanished",
        ),
        Check(
            set(soak.statuses) <= {200, 429, 504}, "every request gets 200, 429 or 504", _tally(soak.statuses)
        ),
        Check(not soak.wrong_replies, "sampled rankings are well formed", _tally(soak.wrong_replies)),
        Check(
            soak.goodput > _LEAST_GOODPUT * peak,
            f"goodput is above {_LEAST_GOODPUT:.0%} of the peak",
            f"{soak.goodput:,.0f}/s, {soak.goodput / peak:.0%}",
        ),
        Check(slowest < _PROBE_SECONDS, "probes answer within a second", f"the slowest took {slowest:.3f} s"),
        Check(200 in soak.swaps and set(soak.swaps) <= {200, 429}, "swaps succeed", _tally(soak.swaps)),
        _flat(soak.memory),
        Check(
            bool(soak.acknowledged) and not lost,
            "no acknowledged event is lost",
            f"{len(lost):,} of {len(soak.acknowledged):,}",
        ),
    ]


def _flat(memory: list[float]) -> Check:
    """The first quarter is left out: the queue, the buffers and the second version fill up then."""
    if not (quarter := len(memory) // 4):
        return Check(False, "memory is flat", "too few readings")
    early, late = median(memory[quarter : 2 * quarter]), median(memory[-quarter:])
    figures = f"{early / 2**20:,.0f} MiB in the second quarter, {late / 2**20:,.0f} MiB in the last"
    return Check(late <= early * (1 + _MOST_GROWTH), "memory is flat", figures)


def _tally(counts: Counter[int] | Counter[str]) -> str:
    return ", ".join(f"{key or 'no reply'}: {count:,}" for key, count in counts.most_common())
