"""Logs in which a row is a slate: a list of the ids shown, with those that were clicked."""

import numpy as np

from ...errors import InputError
from ..histories import require_lists
from ..rows import Rows
from ..values.ids import present, words_for_no_id
from ..values.lists import separators_in, split_at
from .showings import Elsewhere, Showings, Timeline

_CLICK = "click"


def from_lists(rows: Rows, timeline: Timeline) -> Showings:
    database = rows.database
    _split_lists(rows)
    sizes, clicked = database.arrays("SELECT len(shown), len(clicked) FROM lists")
    if not sizes.any():
        raise InputError(f"every list in the column {rows.roles['shown']!r} is empty")
    (clicks,) = database.arrays(
        "SELECT unnest(list_transform(shown, lambda id: list_contains(clicked, id))) FROM lists"
    )
    database.run("CREATE TABLE shown AS SELECT unnest(shown) AS item FROM lists")
    items = rows.number("item", "(SELECT rowid AS row, item FROM shown)")
    (unmatched,) = database.values("SELECT sum(len(strays))::BIGINT FROM lists")
    return Showings(
        np.repeat(np.arange(rows.count), sizes),
        *items,
        (_CLICK,),
        clicks[:, None],
        skipped_rows=int((sizes + clicked == 0).sum()),
        unmatched=unmatched,
        elsewhere=_elsewhere(rows, timeline),
    )


def _split_lists(rows: Rows) -> None:
    """Makes the table `lists`: each event's ids `shown`, `clicked`, clicked but not shown, and `past`."""
    database, an_id = rows.database, present("id", words_for_no_id(rows.options.ids))
    for role in filter(rows.roles.get, ("shown", "clicked", "history")):
        require_lists(rows, role)
    database.run(f"""CREATE MACRO tidy(ids) AS
        list_filter(list_transform(coalesce(ids, []), lambda id: {an_id}), lambda id: id NOTNULL)""")
    separators = separators_in(database, "shown", "events")
    past = (
        split_at("history", separators_in(database, "history", "events"))
        if "history" in rows.roles
        else "[]::VARCHAR[]"
    )
    split = f"SELECT tidy({split_at('shown', separators)}) AS ids, clicked, tidy({past}) AS past FROM events"
    if rows.roles["clicked"]:
        # A lone clicked id may hold a separator, and a column of them with gaps is often saved as floats.
        lists = rf"""ids AS shown, list_transform(
            tidy(if(list_contains(ids, clicked), [clicked], {split_at("clicked", separators)})),
            lambda id: CASE WHEN list_contains(ids, id) THEN id
                WHEN list_contains(ids, id || '.0') THEN id || '.0'
                ELSE regexp_replace(id, '\.0+$', '') END) AS clicked"""
    else:
        _require_marks(rows, split)
        lists = """list_transform(ids, lambda id: id[:-3]) AS shown,
            list_transform(list_filter(ids, lambda id: id[-1] = '1'), lambda id: id[:-3]) AS clicked"""
    database.run(f"""
        CREATE TABLE lists AS
        SELECT *, list_filter(clicked, lambda id: NOT list_contains(shown, id)) AS strays
        FROM (SELECT {lists}, past FROM ({split}))
    """)


def _require_marks(rows: Rows, split: str) -> None:
    unmarked = "len(list_filter(ids, lambda id: NOT regexp_matches(id, '.[-:][01]$'))) > 0"
    if (odd := rows.database.arrays(f"SELECT {unmarked} FROM ({split})")[0]).any():
        event = int(odd.argmax())
        raise InputError(
            f"--shown-col needs --clicked-col, or ids that are marked as in a-0 b-1; "
            f"{rows.place(event)} has {rows.quote('shown', event)}"
        )


def _elsewhere(rows: Rows, timeline: Timeline) -> Elsewhere | None:
    """Clicks on what was not shown; and each item of a `history`, just before the first slate to list it."""
    database = rows.database
    if not database.values("SELECT bool_or(len(strays) + len(past) > 0) FROM lists")[0]:
        return None
    database.register(
        "timeline",
        {"event": timeline.order, "rank": np.arange(rows.count), "user": timeline.users[timeline.order]},
    )
    database.run("""
        CREATE TABLE elsewhere AS WITH own AS (
            SELECT * FROM lists JOIN timeline ON event = lists.rowid
        ), mentions AS (
            SELECT event, rank, user, unnest(past) AS item,
                len(past) + 1 - generate_subscripts(past, 1) AS earlier
            FROM (FROM own QUALIFY row_number() OVER (PARTITION BY user, past ORDER BY rank) = 1)
            UNION ALL SELECT event, rank, user, unnest(clicked), 0 FROM own
        )
        FROM (
            SELECT event, item, earlier FROM mentions
            QUALIFY row_number() OVER (PARTITION BY user, item ORDER BY rank, earlier DESC) = 1
                AND earlier > 0
            UNION ALL SELECT event, unnest(strays), 0 FROM own
        ) ORDER BY event, earlier DESC, item
    """)
    events, earlier = database.arrays("SELECT event, earlier FROM elsewhere")
    if not len(events):
        return None
    names, actions = rows.actions()
    if _CLICK not in names:
        names = [*names, _CLICK]
    actions = np.where((earlier > 0) | (actions[events] == 0), names.index(_CLICK), actions[events] - 1)
    item_ids, items = rows.number("item", "(SELECT rowid AS row, item FROM elsewhere)")
    return Elsewhere(events, item_ids, items, names, actions, earlier)
