"""Which column plays which role."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Protocol

from ..errors import InputError
from ..events import MAX_FEATURES, action_name
from .impression_log import MAX_CONTEXT_COLUMNS, MAX_LABELS, MAX_VALUES
from .options import LogOptions, comma_list

# From a role to its column. A flag that lists columns gives the roles label0, label1, and so on.
Roles = dict[str, str | None]
EXACT_COLUMN = "jagrank_exact"  # marks an export whose ids and times are to be taken as they are
PLACE_COLUMN = "jagrank_place"  # of a row within the list that it was unpacked from, from 1


class Columns(Protocol):
    columns: list[str]
    partitions: dict[str, str]
    roles: dict[str, str]

    def sample(self, column: str) -> list[str]: ...

    def is_empty(self, column: str) -> bool: ...


def _with_id(*words: str) -> frozenset[str]:
    return frozenset(word + ending for word in words for ending in ("", "id"))


def _lists(*words: str) -> frozenset[str]:
    return frozenset(word + ending for word in words for ending in ("s", "ids", "list", "idlist"))


USUAL_NAMES = {
    "user": _with_id("user", "customer", "visitor", "session"),
    "item": _with_id("item", "movie", "product", "sku"),
    "time": frozenset(("timestamp", "time", "ts", "date", "datetime", "eventtime")),
    "action": frozenset(("action", "actiontype", "event", "eventtype", "rating")),
}
# These count only where there is no usual name, since beside one they are usually something else.
LIST_NAMES = _lists("item", "movie", "product", "sku") | {"history", "sequence", "itemsequence"}
_PAST_NAMES = frozenset(("history", "clickhistory", "userhistory"))
SHOWN_NAMES = _lists("item", "movie", "product", "sku", "impression") | {"shown"}
RARER_NAMES = {
    "user": frozenset(("userpseudoid", "anonymousid", "clientid", "fullvisitorid", "reviewerid", "uid")),
    "item": _with_id("video", "article") | {"parentasin", "aid"},
    "time": frozenset(("timems", "eventtimestamp", "tdat", "unixreviewtime")) | _lists("timestamp", "time"),
    "tie": frozenset(("step", "seq", "seqno", "sequence", "order", "eventindex", "eventorder"))
    | {start + end for start in ("order", "seq", "sequence", "event") for end in ("number", "num")},
}
_NAMES = {role: [USUAL_NAMES.get(role, ()), RARER_NAMES.get(role, ())] for role in USUAL_NAMES | RARER_NAMES}
_NAMES["item"] += {"asin"}, LIST_NAMES
ITEM_NAMES = frozenset().union(*_NAMES["item"])
# Too doubtful to use unasked, but worth a warning.
LIKELY_NAMES = {
    "action": frozenset(("eventname", "type", "behavior", "behaviortype", "interactiontype"))
    | _lists("action", "event"),
    "tie": RARER_NAMES["tie"] | {"rank", "pos", "position", "orderid", "orderno", "orderindex", "hitnumber"},
}
BINARY = re.compile(r"[01]([.,]0+)?|true|false", re.IGNORECASE)
RATING_NAME = re.compile(r"^(user|review)?(ratings?|stars?|starrating|score|overall|grade)$")
_LABEL_NAME = re.compile(r"label|click|like|target|conver|purchas|bought|reward|relevan|^y$")
_SHAREABLE = {
    "user",
    "time",
    "tie",
    "slate",
    "search",
    "context",
}  # a session may be both the user and the slate
_TIME_NAME = re.compile(r"time(?!zone|s$|out)|(?<!up)(?<!candi)date|^(created|updated)|^when$")
TIME_VALUE = re.compile(r"1\d{9}(\d{3}){0,3}(\.\d+)?|\d{1,4}([-/.])\w{1,3}\3\d{2,4}([T ,].*)?")


def untyped(name: str) -> str:
    """A column's name without the type that RecBole adds, as in user_id:token."""
    return re.sub(r":(token|float)(_seq)?$", "", name)


def plain(name: str) -> str:
    """A column's name without its case and punctuation."""
    return re.sub(r"[\W_]", "", untyped(name).casefold())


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
    flags = [options.user_col, options.item_col, options.action_col, *_further_roles(options).values()]
    flags += (options.time_col or "").split(",")
    return frozenset().union(*USUAL_NAMES.values(), RARER_NAMES["user"], (plain(f) for f in flags if f))


def numbered(roles: Roles, kind: str) -> dict[str, str]:
    """The roles of a kind, such as "label", and their columns."""
    return {role: column for role, column in roles.items() if column and role.startswith(kind)}


def names_an_outcome(column: str) -> bool:
    """Whether its name is that of a label or a rating."""
    return bool(_LABEL_NAME.search(plain(column)) or RATING_NAME.search(plain(column)))


def outcome_columns(samples: Mapping[str, list[str]]) -> list[str]:
    """The few columns that are most likely to hold a label or a rating, by their first values."""
    named = list(filter(names_an_outcome, samples))
    binary = [name for name, values in samples.items() if values and all(map(BINARY.fullmatch, values))]
    return list(dict.fromkeys(named + binary))[:4]


def quantity_column(columns: Iterable[str]) -> str | None:
    return next((name for name in columns if plain(name) in ("quantity", "qty", "units")), None)


def choose_columns(file: Columns, options: LogOptions) -> Roles:
    columns = file.columns
    time, _, tie = (options.time_col or "").partition(",")
    if options.time_col in columns:
        time, tie = options.time_col, ""
    given = {
        "user": options.user_col,
        "item": options.item_col,
        "time": time,
        "tie": options.order_col or tie,
    }
    given |= {"action": options.action_col} | _further_roles(options)
    given |= {role: column for role, column in file.roles.items() if not given.get(role)}
    roles: Roles = dict.fromkeys(given)
    for role, name in given.items():
        if name and not (name.lower() == "none" and role in ("user", "time", "tie", "action")):
            roles[role] = named_column(name, "--time-col" if name is tie else _flag(role), columns)
    needed = ["user"] * (not options.anonymous) + ["item"] * (not options.shown_col)
    for role in *needed, "time", *(["action"] if options.has_actions else []):
        if not given[role]:
            shared = dict(options.beside).get(role)
            roles[role] = shared if shared in columns else _usual_column(role, file, roles)
    for role in needed:
        _require(role, roles, columns)
    if roles["user"] and roles["user"] == roles["item"]:
        raise InputError(f"the column {roles['user']!r} cannot be both the user and the item")
    if roles["time"] is None and not time:
        _refuse_unusual_time(file, roles, options)
        roles["tie"] = roles["tie"] if given["tie"] else _usual_column("tie", file, roles)
    if options.shown_action or options.shown_col:
        # Beside slates, a list may hold the items that a row shows, or what its user read before.
        role, names = ("history", _PAST_NAMES) if options.shown_col else ("list", SHOWN_NAMES)
        if found := [x for x in columns if plain(x) in names and x not in roles.values()]:
            roles[role] = found[0]
    if options.impressions:
        for role in ["time"] * (not options.anonymous) + ["action"] * bool(options.shown_action):
            _require(role, roles, columns)
    if options.impressions or options.context:
        _refuse_shared(roles)
    return roles


def _further_roles(options: LogOptions) -> Roles:
    flags: Roles = {}
    if options.impressions:
        flags = {"slate": options.slate_col, "position": options.position_col}
        flags |= {"shown": options.shown_col, "clicked": options.clicked_col}
        flags |= {"search": options.search_col} if options.search_col else {}
    for kind, text, most in (
        ("label", None if options.shown_action else options.label, MAX_LABELS),
        ("value", options.value, MAX_VALUES),
        ("features", options.features, MAX_FEATURES),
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
    kind = "order" if role == "tie" else _kind(role)
    return f"--{kind}" if kind in ("label", "value", "features", "context") else f"--{kind}-col"


def _usual_column(role: str, file: Columns, roles: Roles) -> str | None:
    free = [column for column in file.columns if column not in roles.values()]
    # A folder's name counts last: it holds the day where the file holds the moment.
    groups = [name for name in free if name not in file.partitions], [n for n in free if n in file.partitions]
    choices = [[name for name in group if plain(name) in names] for group in groups for names in _NAMES[role]]
    if role == "user" and sum(map(len, choices)) > 1:  # trackers leave user_id empty until someone logs in
        choices = [[name for name in found if not file.is_empty(name)] for found in choices] + choices
    if role in ("time", "tie"):
        choices[1] = [name for name in choices[1] if _can_be(role, file.sample(name))]
    found = next(filter(None, choices), [])
    if len(found) > 1 and role != "tie":
        flags = " or ".join(f"--{role}-col {shlex.quote(name)}" for name in found)
        raise InputError(f"the columns {listing(found)} could each be the {role}; add {flags}")
    return found[0] if len(found) == 1 else None


def _can_be(role: str, values: Sequence[str]) -> bool:
    """`time_ms` may be a duration, and `order` may say whether there was one."""
    if role == "time":
        return bool(values) and all(map(TIME_VALUE.search, values))
    return not all(map(BINARY.fullmatch, values)) and all(re.match(r"[-+]?[\d.]+$|\[", one) for one in values)


def _require(role: str, roles: Roles, columns: Sequence[str]) -> None:
    if roles[role] is None:
        need = "" if role in ("user", "item") else ", which this impression log needs"
        raise InputError(
            f"none of the columns {listing(columns)} is known as the {role}{need}; name it with "
            f"--{role}-col{', or if slates have none, add --user-col none' * (role == 'user')}. "
            "With no header, add --columns as in 'user,item,time', or 'user,items...' "
            "if a line lists a user's items"
        )


def _refuse_unusual_time(file: Columns, roles: Roles, options: LogOptions) -> None:
    for column in file.columns:
        free = column not in roles.values() and column not in file.partitions
        if free and _looks_like_time(column, file.sample(column)):
            advice = f"use it with --time-col {shlex.quote(column)}{without_times(options)}"
            raise InputError(f"the column {column!r} looks like a time; {advice}")


def _looks_like_time(name: str, values: Sequence[str]) -> bool:
    if _TIME_NAME.search(plain(name)):
        return bool(values)
    return bool(values) and not plain(name).endswith("id") and all(map(TIME_VALUE.fullmatch, values))


def _refuse_shared(roles: Roles) -> None:
    for (one, column), (other, same) in combinations(roles.items(), 2):
        kinds = {_kind(one), _kind(other)}
        if not column or not same:
            continue
        if len(kinds) == 1 and action_name(column) == action_name(same):
            raise InputError(f"{_flag(one)} names {column!r} twice")
        if column == same and not kinds <= _SHAREABLE:
            raise InputError(f"the column {column!r} cannot be both {_flag(one)} and {_flag(other)}")
