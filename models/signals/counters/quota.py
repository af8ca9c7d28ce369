"""Bounding what one user can add to one item's shared counts, in a fixed amount of memory.

The table forgets the stalest pairs first. A user who keeps repeating a fact is never among those.
"""

import numpy as np

from ....kernels.jit import cached_jit, inlined, subroutine
from ...feed import ANONYMOUS, EVENTS_QUOTA, SHOWS_QUOTA, Quota
from ..decay import UPDATED
from .table import Table, claim, find, mix, release

_CAPACITY = 1 << 16
_OWNER, _TAKEN, _LAST_ALLOWED = range(UPDATED + 1, UPDATED + 4)
_SHOW = -1  # in place of a label's or an action's number
_OWNER_SHIFT = 11  # what is left of a user's key fits a float


def empty_quota() -> Table:
    return Table.empty(_CAPACITY, _LAST_ALLOWED + 1)


@subroutine
def allows_show(quota: Table, user: int, item: int, moment: float) -> bool:
    """Notes the show, and says whether it counts."""
    return _take(quota, user, _key(user, item, _SHOW, moment, SHOWS_QUOTA), moment, SHOWS_QUOTA.times, 1.0)


@subroutine
def allows_label(
    quota: Table, user: int, item: int, label: int, moment: float, is_plain: bool, weight: float
) -> bool:
    """Whether this label is within the user's quota, which it then uses.

    An amount has a `weight` of up to 1, and any other label of 1.
    One on an impression has its moment, and counts only if that show did, so rates stay true.
    """
    if is_plain:
        return _take(
            quota, user, _key(user, item, label, moment, EVENTS_QUOTA), moment, EVENTS_QUOTA.times, weight
        )
    shows = quota.rows[find(quota, _key(user, item, _SHOW, moment, SHOWS_QUOTA))]
    if shows[_TAKEN] > SHOWS_QUOTA.times and moment > shows[_LAST_ALLOWED]:
        return False
    return _take(quota, user, _key(user, item, label, moment, SHOWS_QUOTA), moment, SHOWS_QUOTA.times, weight)


@cached_jit
def allowed_events(
    quota: Table,
    users: np.ndarray,
    items: np.ndarray,
    actions: np.ndarray,
    moments: np.ndarray,
    plain: np.ndarray,
) -> np.ndarray:
    """`allows_label` for each in turn."""
    allowed = np.empty(len(users), np.bool_)
    for at in range(len(users)):
        allowed[at] = allows_label(quota, users[at], items[at], actions[at], moments[at], plain[at], 1.0)
    return allowed


@cached_jit
def forget_users(quota: Table, users: np.ndarray) -> None:
    owners = np.sort(users >> _OWNER_SHIFT).astype(np.float64)
    for slot in range(1, quota.cursor[0] if len(users) else 0):
        at = np.searchsorted(owners, quota.rows[slot, _OWNER])
        if at < len(owners) and owners[at] == quota.rows[slot, _OWNER]:
            release(quota, slot)


@inlined
def _key(user: int, item: int, kind: int, moment: float, quota: Quota) -> int:
    return mix(mix(mix(user, item), kind + 1), np.int64(moment // quota.seconds))


@subroutine
def _take(quota: Table, user: int, key: int, moment: float, times: int, weight: float) -> bool:
    if user == ANONYMOUS:
        return True
    row = quota.rows[claim(quota, key)]
    row[UPDATED], row[_OWNER] = max(row[UPDATED], moment), user >> _OWNER_SHIFT
    row[_TAKEN] += weight
    if row[_TAKEN] <= times:
        row[_LAST_ALLOWED] = max(row[_LAST_ALLOWED], moment)
    return row[_TAKEN] <= times
