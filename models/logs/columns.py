"""Which column plays which role."""

import re
from collections.abc import Iterable, Sequence

from ..errors import InputError


def _with_id(*words: str) -> frozenset[str]:
    return frozenset(word + ending for word in words for ending in ("", "id"))


USUAL_NAMES = {
    "user": _with_id("user", "customer", "visitor", "session"),
    "item": _with_id("item", "movie", "product", "sku"),
    "time": frozenset(("timestamp", "time", "ts", "date", "datetime", "eventtime")),
    "action": frozenset(("action", "actiontype", "event", "eventtype", "rating")),
}
_TIME_NAME = re.compile(r"time(?!zone|s$|out)|(?<!up)(?<!candi)date|^(created|updated)|^when$")
_TIME_VALUE = re.compile(r"1\d{9}(\d{3}){0,3}(\.\d+)?|\d{1,4}([-/.])\w{1,3}\3\d{2,4}([T ,].*)?")


def plain(name: str) -> str:
    """A column's name without its case and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def listing(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names)


def named_column(wanted: str, flag: str, columns: Sequence[str]) -> str:
    found = [wanted] if wanted in columns else [name for name in columns if plain(name) == plain(wanted)]
    if len(found) != 1 or columns.count(found[0]) != 1:
        count = "several columns have" if found else "no column has"
        raise InputError(f"{flag} {wanted}: {count} that name; the columns are {listing(columns)}")
    return found[0]


def usual_column(role: str, columns: Sequence[str]) -> str | None:
    found = [name for name in columns if plain(name) in USUAL_NAMES[role]]
    if len(found) > 1:
        raise InputError(f"the columns {listing(found)} could each be the {role}; choose with --{role}-col")
    return found[0] if found else None


def looks_like_time(name: str, values: Sequence[str]) -> bool:
    if _TIME_NAME.search(plain(name)):
        return bool(values)
    return bool(values) and not plain(name).endswith("id") and all(map(_TIME_VALUE.fullmatch, values))
