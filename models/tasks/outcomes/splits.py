"""Cutting an impression log by time."""

from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...logs.impression_log import ImpressionLog

_TEST_SHARE, _VALIDATION_SHARE, _MOST_HELD_OUT = 0.1, 0.15, 200_000
_MOST_FITTED = 1_500_000  # rows. Older ones are only counted.


class Cuts(NamedTuple):
    """The first slate of each part. No moment is in two."""

    fitted: int
    validation: int
    test: int
    end: int


def split(log: ImpressionLog, tested: bool) -> Cuts:
    starts = np.flatnonzero(np.diff(log.moments, prepend=-np.inf))  # the first slate of each moment
    if len(starts) < 2 + tested:
        raise InputError(
            f"an impression log is split by time, and the column {log.columns['time']!r} has only "
            f"{len(starts)} distinct value{'s' * (len(starts) > 1)}; name a finer one with --time-col"
        )

    def cut(end: int, share: float, least: int) -> int:
        wanted = log.offsets[end] - min(share * log.offsets[end], _MOST_HELD_OUT)
        allowed = starts[least : starts.searchsorted(end)]
        return int(allowed[np.abs(log.offsets[allowed] - wanted).argmin()])

    end = len(log.users)
    test = cut(end, _TEST_SHARE, 2) if tested else end
    validation = cut(test, _VALIDATION_SHARE, 1)
    fitted = int(log.offsets.searchsorted(log.offsets[validation] - _MOST_FITTED))
    return Cuts(fitted, validation, test, end)
