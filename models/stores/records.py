"""How both stores spell what they keep.

A fact is the JSON array [kind, moment, subject, context], whose subject is a slate's items, a label as
[item, action] or [item, action, amount, token], an erased user's key, or a merged user's [key]. A retraction
has its label's moment in place of a context. A fact is joined from parts that are JSON already, since Redis's
own encoder would round the numbers. The key of a fact's user lies beside it, where an erasure can change it.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from ..feed import Erased, Fact, Labelled, Merged, Retracted, Shown, search_key, user_key
from .store import Event, Feed, Impression, Label

SHOWN, LABELLED, ERASED, RETRACTED, MERGED = range(5)
_SEARCH = ""  # in a context, where no caller can use it: the key of the query

as_json = json.JSONEncoder(separators=(",", ":")).encode


def label_text(event: Event) -> str:
    if event.value is None:
        return as_json((event.item, event.action))
    return as_json((event.item, event.action, event.value, f"{user_key(event.id or ''):x}"))


def context_text(impression: Impression) -> str:
    """An impression's context as JSON, with the query's key.

    Its facts get a copy that outlives an erasure, so the query's text stays out.
    """
    key = search_key(impression.search)
    return as_json(impression.context | {_SEARCH: key} if key else impression.context)


def details_text(impression: Impression) -> str | None:
    if impression.search is None and not impression.features:
        return None
    return as_json((impression.search, impression.features))


def read_impression(
    id: str, user: str, items: str, context: str, moment: float, version: int | None, details: str | None
) -> Impression:
    listed, values, more = read_all((items, context, details or "[]"))
    values.pop(_SEARCH, None)
    return Impression(id, user, listed, values, moment, version, *more)


def fact_text(kind: int, moment: float, subject: str, context: str = "{}") -> str:
    return f"[{kind},{float(moment)!r},{subject},{context}]"


def erasure_text(key: int, moment: float) -> str:
    return fact_text(ERASED, moment, str(key))


def counted_text(event: Event, now: float) -> str:
    """The fact for an event that names no impression."""
    moment = now if event.timestamp is None else min(event.timestamp, now)
    return fact_text(LABELLED, moment, label_text(event), "null")


def moment_of(fact: str) -> float:
    return float(fact.split(",", 2)[1])


def read_all(texts: Iterable[str]) -> list[Any]:
    """Parsing them in one call is several times faster."""
    return json.loads(f"[{','.join(texts)}]")


def read_events(rows: Iterable[Sequence[Any]]) -> list[Event]:
    """Every ranking for a stored user comes here, so whole rows skip the constructor, which is Python."""
    new, width = tuple.__new__, len(Event._fields)
    return [new(Event, row) if len(row) == width else Event(*row) for row in rows]


def read_feed(entries: Sequence[Sequence[Any]], after: int, newest: int) -> Feed:
    """An entry is a position, a user key and a fact's JSON, parsed."""
    facts: list[Fact] = []
    for _, user, (kind, moment, subject, context) in entries:
        search = context.pop(_SEARCH, 0) if kind in (SHOWN, LABELLED) and context else 0
        if kind == SHOWN:
            facts.append(Shown(user, moment, subject, context, search))
        elif kind == LABELLED:
            facts.append(Labelled(user, moment, subject[0], subject[1], context, search, *subject[2:3]))
        elif kind == RETRACTED:
            facts.append(Retracted(user, moment, subject[0], subject[1], context))
        else:
            facts.append(Merged(user, moment, subject[0]) if kind == MERGED else Erased(subject, moment))
    return Feed(facts, entries[-1][0] if entries else after, newest)


def labels_on(impression: Impression, texts: Iterable[str]) -> list[Label]:
    """A label for an item that was not shown is kept only to recognise its repeats."""
    return [Label(*fields[:3]) for fields in read_all(sorted(texts)) if fields[0] in impression.items]
