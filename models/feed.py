"""What live counters are fed: the same facts, from a log in training and from the store in serving."""

from hashlib import blake2b
from typing import NamedTuple

ANONYMOUS = 0  # in place of an erased user's key


def user_key(user: str) -> int:
    """Stands for the user wherever the id must not be kept. It fits an int64, and is never ANONYMOUS."""
    return int.from_bytes(blake2b(user.encode(), digest_size=8).digest(), "big") >> 1 or 1


class Shown(NamedTuple):
    user: int
    moment: float
    items: list[str]  # in page order
    context: dict[str, str]


class Labelled(NamedTuple):
    user: int
    moment: float
    item: str
    action: str | None  # None is the first label
    context: dict[str, str]


class Erased(NamedTuple):
    user: int


Fact = Shown | Labelled | Erased
