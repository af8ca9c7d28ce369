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
    dropped: Counter[str] = field(default_factory=Counter)  # slow clients, by kind
    overstayed: Counter[str] = field(default_factory=Counter)  # those that were not dropped in time
    chores: dict[str, Counter[int]] = field(default_factory=dict)  # by name and status
    probes: list[float] = field(default_factory=list)  # seconds; infinite for one that failed
    memory: list[float] = field(default_factory=list)  # the server's private bytes, once a second

    @property
    def goodput(self) -> float:
        return self.statuses[200] / (self.seconds + self.overtime)


class Crash(NamedTuple):
    """The kill -9 that ends a soak, in the middle of writes."""

    earlier_exit: int | None  # None if the server ran until then
    next_status: int  # of a stored user's ranking, after a restart
    acknowledged: set[str]  # the ids of all the writes that ever got 200
    stored: set[str]


class Check(NamedTuple):
    passed: bool
    condition: str
    figures: str


def judge(peak: float, soak: Record, crash: Crash) -> list[Check]:
    offered, lost = soak.statuses.total() / soak.seconds, crash.acknowledged - crash.stored
    exit_code = crash.earlier_exit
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
        Check(
            not soak.overstayed,
            "slow clients are dropped in time",
            f"not {_tally(soak.overstayed)}" if soak.overstayed else _tally(soak.dropped),
        ),
        *(
            Check(200 in statuses and set(statuses) <= {200, 429}, f"{name} succeed", _tally(statuses))
            for name, statuses in soak.chores.items()
        ),
        _flat(soak.memory),
        Check(crash.next_status == 200, "it serves again after a kill -9", f"status {crash.next_status}"),
        Check(
            bool(crash.acknowledged) and not lost,
            "no acknowledged write is lost",
            f"{len(lost):,} of {len(crash.acknowledged):,}",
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
