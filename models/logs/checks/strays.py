"""The few rows that are dated long after all the others. They would set the log's end."""

from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from ..event_log import EventLog
from ..impression_log import ImpressionLog

Log = TypeVar("Log", bound=EventLog | ImpressionLog)
_DAY = 86_400  # which covers any time zone
_MOST_STRAYS, _FEWEST_ROWS = 0.002, 20  # a share of the rows; and how many show the log's pace
_MOST_IN_FUTURE = 0.1  # of the rows. With more, the log is simulated or its clock is wrong throughout
_LONGER = 5  # than any pause in the newer half of the log


def without_strays(log: Log, now: float) -> Log:
    if not log.columns["time"] or len(log.moments) < _FEWEST_ROWS:
        return log
    strays = log.moments > _true_end(log.moments, now)
    if not (count := int(strays.sum())):
        return log
    end, last = (
        np.datetime64(int(x.max()), "s").astype("M8[D]") for x in (log.moments[~strays], log.moments)
    )
    unit = "event" if isinstance(log, EventLog) else "slate"
    warning = (
        f"Set aside {count:,} {unit}{'s' * (count > 1)} dated up to {last}, long after the rest of the log, "
        f"which ends on {end}"
    )
    return cast(Log, replace(log.only(~strays), warnings=log.warnings | {"strays": warning}))


def _true_end(moments: np.ndarray, now: float) -> float:
    moments = np.sort(moments)
    if (past := int(moments.searchsorted(now + _DAY, "right"))) >= (1 - _MOST_IN_FUTURE) * len(moments):
        moments = moments[:past]
    gaps, few = np.diff(moments), max(3, int(_MOST_STRAYS * len(moments)))
    usual = gaps[len(gaps) // 2 : -few].max(initial=0)
    long_gaps = np.flatnonzero(gaps[-few:] > max(2 * _DAY, _LONGER * usual))
    return float(moments[len(gaps) - few + long_gaps[0] if len(long_gaps) else -1])
