"""Which column plays which role."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

from ..errors import InputError
from ..events import action_name
from .impression_log import MAX_CONTEXT_COLUMNS, MAX_LABELS
from .options import LogOptions, comma_list

# From a role to its column. Labels and context are the roles label0, label1, ... and context0, ...
Roles = dict[str, str | None]
Sample = Callable[[str], list[str]]  # a column's first values


def _with_id(*words: str) -> frozenset[str]:
    return frozenset(word + ending for word in words for ending in ("", "id"))


USUAL_NAMES = {
    "user": _with_id("user", "customer", "visitor", "session"),
    "item": _with_id("item", "movie", "product", "sku"),
    "time": frozenset(("timestamp", "time", "ts", "date", "datetime", "eventtime")),
    "action": frozenset(("action", "actiontype", "event", "eventtype", "rating")),
}
# These count only where there is no usual name, since beside one they are usually something else.
RARER_NAMES = {"item": _with_id("video", "article")}
_SHAREABLE = {"user", "time", "tie", "slate", "context"}  # a session may be both the user and the slate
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


def without_times(options: LogOptions) -> str:
    """How a message about a missing time ends."""
    return (
        ", as an impression log needs times"
        if options.impressions
        else ", or take row order with --time-col none"
    )


def header_words(options: LogOptions) -> frozenset[str]:
    """The names by which a log's header is known."""
    flags = [options.user_col, options.item_col, options.action_col, *_impression_flags(options).values()]
    flags += (options.time_col or "").split(",")
    return frozenset().union(*USUAL_NAMES.values(), (plain(flag) for flag in flags if flag))


def numbered(roles: Roles, kind: str) -> dict[str, str]:
    """The roles of the kind "label" or "context", and their columns."""
    return {role: column for role, column in roles.items() if column and role.startswith(kind)}


def choose_columns(columns: Sequence[str], options: LogOptions, sample: Sample) -> Roles:
    time, _, tie = (options.time_col or "").partition(",")
    if options.time_col in columns:
        time, tie = options.time_col, ""
    given = {"user": options.user_col, "item": options.item_col, "time": time, "tie": tie}
    given |= {"action": options.action_col} | _impression_flags(options)
    roles: Roles = dict.fromkeys(given)
    for role, name in given.items():
        if name and not (name.lower() == "none" and role in ("time", "action")):
            roles[role] = named_column(name, _flag(role), columns)
    needed = ["user"] if options.shown_col else ["user", "item"]
    # Beside labels, an action column would only repeat them.
    for role in *needed, "time", *([] if options.label or options.shown_col else ["action"]):
        if not given[role]:
            roles[role] = _usual_column(role, [column for column in columns if column not in roles.values()])
    for role in needed:
        _require(role, roles, columns)
    if roles["user"] == roles["item"]:
        raise InputError(f"the column {roles['user']!r} cannot be both the user and the item")
    if roles["time"] is None and not time:
        roles["time"] = _unusual_time([c for c in columns if c not in roles.values()], options, sample)
    if options.impressions:
        for role in ("time", "action") if options.shown_action else ("time",):
            _require(role, roles, columns)
        _refuse_shared(roles)
    return roles


def _impression_flags(options: LogOptions) -> Roles:
    if not options.impressions:
        return {}
    flags = {"slate": options.slate_col, "position": options.position_col}
    flags |= {"shown": options.shown_col, "clicked": options.clicked_col}
    for kind, text, most in (
        ("label", options.label, MAX_LABELS),
        ("context", options.context, MAX_CONTEXT_COLUMNS),
    ):
        names = comma_list(text)
        if text and not 0 < len(names) <= most:
            raise InputError(f"--{kind} takes 1 to {most} columns, and names {len(names)}")
        flags |= {f"{kind}{index}": name for index, name in enumerate(names)}
    return flags


def _kind(role: str) -> str:
    return role.rstrip("0123456789")


def _flag(role: str) -> str:
    kind = "time" if role == "tie" else _kind(role)
    return f"--{kind}" if kind in ("label", "context") else f"--{kind}-col"


def _usual_column(role: str, columns: Sequence[str]) -> str | None:
    found = [name for name in columns if plain(name) in USUAL_NAMES[role]]
    found = found or [name for name in columns if plain(name) in RARER_NAMES.get(role, ())]
    if len(found) > 1:
        raise InputError(f"the columns {listing(found)} could each be the {role}; choose with --{role}-col")
    return found[0] if found else None


def _require(role: str, roles: Roles, columns: Sequence[str]) -> None:
    if roles[role] is None:
        need = "" if role in ("user", "item") else ", which this impression log needs"
        raise InputError(
            f"none of the columns {listing(columns)} is known as the {role}{need}; name it with --{role}-col "
            "(--columns names those of a file with no header, and --query unpacks nested ones)"
        )


def _unusual_time(columns: Sequence[str], options: LogOptions, sample: Sample) -> str | None:
    """`time_ms` is taken if it holds moments and not durations. Other likely times must be named."""
    likely = [column for column in columns if _looks_like_time(column, sample(column))]
    for column in likely:
        if plain(column) == "timems" and all(map(_TIME_VALUE.fullmatch, sample(column))):
            return column
    if likely:
        name = likely[0].replace("'", "''")
        advice = f"use it with --time-col '{name}'{without_times(options)}"
        raise InputError(f"the column {likely[0]!r} looks like a time; {advice}")
    return None


def _looks_like_time(name: str, values: Sequence[str]) -> bool:
    if _TIME_NAME.search(plain(name)):
        return bool(values)
    return bool(values) and not plain(name).endswith("id") and all(map(_TIME_VALUE.fullmatch, values))


def _refuse_shared(roles: Roles) -> None:
    for (one, column), (other, same) in combinations(roles.items(), 2):
        kinds = {_kind(one), _kind(other)}
        if not column or not same:
            continue
        if len(kinds) == 1 and action_name(column) == action_name(same):
            raise InputError(f"{_flag(one)} names {column!r} twice")
        if column == same and not kinds <= _SHAREABLE:
            raise InputError(f"the column {column!r} cannot be both {_flag(one)} and {_flag(other)}")
