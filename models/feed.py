"""What live counters are fed: the same facts, from a log in training and from the store in serving."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple

NO_USER = ""  # the user of an impression that names none
ANONYMOUS = 0  # in place of their key, and of an erased user's
REPEATED = 1  # likewise, on a fact that was past the user's quota. No counter takes it
FIRST_USER_KEY = 2


class Quota(NamedTuple):
    """How often one user's same fact about one item counts for everyone, in each period of time."""

    times: int
    seconds: int


SHOWS_QUOTA = Quota(5, 86_400)  # also of each label on them
EVENTS_QUOTA = Quota(3, 30 * 86_400)  # of each action, in events that name no impression


def user_key(user: str) -> int:
    """Stands for the user wherever the id must not be kept. It fits an int64."""
    if user == NO_USER:
        return ANONYMOUS
    return max(FIRST_USER_KEY, int.from_bytes(blake2b(user.encode(), digest_size=8).digest(), "big") >> 1)


def search_key(text: str | None) -> int:
    """Stands for a query wherever its text must not be kept, whatever its case and spacing. 0 is none."""
    return user_key(" ".join((text or "").casefold().split()))


class Shown(NamedTuple):
    user: int
    moment: float
    items: list[str]  # in page order
    context: dict[str, str]
    search: int = 0  # its key


class Labelled(NamedTuple):
    user: int
    moment: float
    item: str
    action: str | None  # None is the first label
    context: dict[str, str] | None  # its impression's; None for an event that names no impression
    search: int = 0  # likewise
    value: float | None = None  # an amount


class Retracted(NamedTuple):
    """One of the user's events was deleted."""

    user: int
    moment: float
    item: str
    action: str | None
    dated: float  # the moment of its fact


class Merged(NamedTuple):
    """All of another user's data became this user's."""

    user: int
    moment: float
    source: int


class Erased(NamedTuple):
    """All of the user's data that is dated up to this moment is gone."""

    user: int
    moment: float


Fact = Shown | Labelled | Retracted | Merged | Erased
Erasures = Mapping[int, float]  # by a user's key, the moment of their last erasure


def is_erased(erasures: Erasures, user: str, moment: float | None) -> bool:
    """Data with no time cannot show that it came after an erasure."""
    erased_at = erasures.get(user_key(user)) if erasures else None
    return erased_at is not None and (moment is None or moment <= erased_at)
