"""Which events are held out, and what may be learned before they are predicted."""

from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...networks.history import positions_in
from ..options import SplitKind
from .dataset import Dataset

_VALIDATION_TARGETS = 10_000
_VALIDATION_PER_USER = 6
_TEST_TARGETS = 50_000
_SHARE_BEFORE_CUT = 0.9


class Holdout(NamedTuple):
    ends: np.ndarray  # [users]: a user's events from here on are hidden from learning
    targets: np.ndarray  # events to predict, each from all the events before it


def split(data: Dataset, kind: SplitKind, random: np.random.Generator) -> tuple[Holdout, Holdout]:
    """The validation part and the test part. Either may have no targets."""
    everything = Holdout(data.offsets[1:], np.empty(0, np.int64))
    if not len(learnable(data, everything.ends)):
        raise InputError("no user has an event to predict after an earlier one, so there is nothing to learn")
    if kind == "time":
        if not data.timed:
            raise InputError(
                "--split time needs a time column; name one with --time-col, or use --split last"
            )
        test = _after_cut(data, everything.ends, _TEST_TARGETS, random)
        validation = _after_cut(data, test.ends, _VALIDATION_TARGETS, random)
    else:
        users = np.count_nonzero(np.diff(data.offsets) > 1)
        test = everything if kind == "none" else _last(data, everything.ends, 1, _TEST_TARGETS, random)
        each = int(np.clip(_VALIDATION_TARGETS // users, 1, _VALIDATION_PER_USER))
        validation = _last(data, test.ends, each, _VALIDATION_TARGETS // each, random)
    if not len(learnable(data, test.ends)):
        raise InputError(f"--split {kind} leaves no two events of one user to learn from; try --split none")
    # Where histories are very short, learning comes before validating.
    if 2 * len(learnable(data, validation.ends)) < len(learnable(data, test.ends)):
        validation = _last(data, test.ends, 1, len(learnable(data, test.ends)) // 5, random)
    return validation, test


def with_last_held_out(data: Dataset, ends: np.ndarray, random: np.random.Generator) -> Holdout:
    """For stopping early on the events before `ends`: the last event of some users."""
    most_users = min(_VALIDATION_TARGETS, len(learnable(data, ends)) // 5)
    return _last(data, ends, 1, most_users, random)


def learnable(data: Dataset, ends: np.ndarray) -> np.ndarray:
    """The events before `ends` that are worth predicting and have an earlier one."""
    events, offsets = data.between(data.offsets[:-1], ends)
    return events[data.wanted[events] & (positions_in(np.diff(offsets)) > 0)]


def _last(
    data: Dataset, ends: np.ndarray, each: int, most_users: int, random: np.random.Generator
) -> Holdout:
    """Up to `each` of a user's last events, but beyond the first never more than a tenth of them."""
    events = learnable(data, ends)
    owners = data.owners(events)
    counts = np.bincount(owners, minlength=len(ends))
    held = np.clip(counts // 10, 1, each)
    held[random.permutation(np.flatnonzero(counts))[most_users:]] = 0
    targets = events[positions_in(counts) >= (counts - held)[owners]]
    ends = ends.copy()
    np.minimum.at(ends, data.owners(targets), targets)
    return Holdout(ends, targets)


def _after_cut(data: Dataset, ends: np.ndarray, most: int, random: np.random.Generator) -> Holdout:
    """Each user's first event from one moment on."""
    visible, events = data.before(ends), learnable(data, ends)
    cut = np.quantile(data.moments[visible], _SHARE_BEFORE_CUT, method="higher") if len(visible) else 0
    late = events[data.moments[events] >= cut]
    firsts = late[np.unique(data.owners(late), return_index=True)[1]]
    return Holdout(np.minimum(ends, data.ends_before(cut)), np.sort(random.permutation(firsts)[:most]))
