"""Grouping what was shown into slates."""

import numpy as np

from ...errors import InputError
from ...events import action_name
from ...feed import NO_USER
from ..checks.columns import check_columns
from ..checks.repeats import copies, crawled
from ..columns import numbered
from ..dislikes import dislikes_among, ranked_labels
from ..event_log import Column, EventLog, only_used
from ..impression_log import MAX_SLATE_ROWS, ImpressionLog
from ..rows import Rows
from ..values.context import as_context
from .lists import from_lists
from .measures import amounts_in, feature_in, searches_in
from .reused_ids import split_reused
from .showings import Elsewhere, Showings, Timeline, from_actions, from_labels


def group_into_slates(rows: Rows, moments: np.ndarray) -> ImpressionLog:
    options = rows.options
    user_ids, users = rows.number("user")
    slate_ids, named = _named_slates(rows, moments)
    timeline = Timeline(users, named, moments, rows.in_time_order(moments))
    if slate_ids is not None:
        _require_constant(rows, "user", users, np.flatnonzero(named >= 0), named, "has two users")
    if options.shown_action:
        shown = from_actions(rows, options.shown_action, timeline)
    else:
        shown = from_lists(rows, timeline) if options.shown_col else from_labels(rows)
    check_columns(rows)
    shown = _without_repeats(rows, shown, user_ids, timeline)
    events = shown.events
    slates, earliest = _number_in_time_order(rows, events, timeline)
    positions = _positions(rows, events) if options.position_col else None
    order = np.lexsort([slates] if positions is None else [positions, slates])
    kept, groups = _merge_repeats(order, slates * len(shown.item_ids) + shown.items)
    outcomes = np.zeros((len(kept), len(shown.labels)), bool)
    places, set_labels = np.nonzero(shown.outcomes)
    outcomes[groups[places], set_labels] = True
    amounts = {
        action_name(name): _amounts(rows, role, shown, groups)
        for role, name in numbered(rows.roles, "value").items()
    }
    history = shown.elsewhere and _as_event_log(rows, shown.elsewhere, user_ids, timeline)
    _check_labels(rows, shown)
    user_ids, slate_users = only_used(user_ids, users[earliest])
    item_ids, items = only_used(shown.item_ids, shown.items[kept])
    several = {
        role for kind in ("label", "value", "features", "context") for role in numbered(rows.roles, kind)
    }
    dislikes = dislikes_among(shown.labels, options)
    if shared := amounts.keys() & shown.labels:
        raise InputError(
            f"{shared.pop()!r} is both an action and the column of a value; rename one with --query"
        )
    by_name = dict(zip(shown.labels, outcomes.T, strict=True)) | {name: x > 0 for name, x in amounts.items()}
    labels, doubt = ranked_labels(shown.labels, list(amounts), dislikes, were_named=bool(options.label))
    return ImpressionLog(
        user_ids,
        item_ids,
        tuple(labels),
        slate_ids=None if slate_ids is None else slate_ids[named[earliest]].tolist(),
        users=slate_users,
        moments=moments[earliest],
        context={
            column: _context(rows, role, events, named, earliest)
            for role, column in numbered(rows.roles, "context").items()
        },
        offsets=np.concatenate([[0], np.bincount(slates[kept]).cumsum()]),
        items=items,
        positions=None if positions is None else positions[kept] - positions.min(),
        outcomes=np.stack([by_name[label] for label in labels], 1) if labels else outcomes,
        columns={role: column for role, column in rows.roles.items() if role not in several},
        skipped_rows=rows.skipped + shown.skipped_rows,
        unmatched_events=shown.unmatched,
        events=history,
        warnings=rows.warnings,
        amounts=amounts,
        features={
            name: feature_in(rows, role, events[kept])
            for role, name in numbered(rows.roles, "features").items()
        },
        searches=_searches(rows, events, named, earliest) if options.search_col else None,
        dislikes=dislikes,
        doubts=(*rows.doubts, *filter(None, [doubt])),
    )


def _check_labels(rows: Rows, shown: Showings) -> None:
    matched = int(shown.outcomes.sum())
    if shown.unmatched > matched:
        rows.warnings["unmatched"] = (
            f"{shown.unmatched:,} of {shown.unmatched + matched:,} outcomes follow no showing of their item. "
            "If they should, check that both spell ids alike, and that their clocks agree"
        )
    elif not (matched or rows.options.value):
        rows.warnings["labels"] = "No row that was shown has a label, so there is nothing to learn from"


def _as_event_log(rows: Rows, found: Elsewhere, user_ids: list[str], timeline: Timeline) -> EventLog:
    moments = timeline.moments[found.events] - found.earlier
    order = np.lexsort([timeline.order.argsort()[found.events], moments, timeline.users[found.events]])
    user_ids, users = only_used(user_ids, timeline.users[found.events[order]])
    item_ids, items = only_used(found.item_ids, found.items[order])
    names, actions = only_used(found.action_names, found.actions[order])
    offsets = np.append(0, np.bincount(users).cumsum())
    return EventLog(
        user_ids,
        item_ids,
        names,
        offsets,
        items,
        actions + 1,
        moments[order],
        rows.roles,
        0,
        dislikes=dislikes_among(names, rows.options),
    )


def _without_repeats(rows: Rows, shown: Showings, user_ids: list[str], timeline: Timeline) -> Showings:
    if rows.options.anonymous:
        return shown
    dropped = crawled(rows, user_ids, timeline.users[shown.events], shown.items) & (
        (timeline.users[shown.events] > 0) | (user_ids[0] != NO_USER)
    )
    if not rows.roles["slate"]:  # within a slate, repeats are merged anyway
        order, users = rows.by_user(timeline.users, timeline.moments)
        dropped |= np.isin(shown.events, order[copies(rows, order, users, timeline.moments[order])])
    return shown.without(dropped)


def _named_slates(rows: Rows, moments: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
    """The slates' ids, and each event's index among them, or -1."""
    if not rows.roles["slate"]:
        return None, np.full(rows.count, -1)
    ids, codes = rows.number("slate")
    unnamed = int(ids[0] == "")
    slates = np.array(ids[unnamed:], object), codes.astype(np.int64) - unnamed
    return split_reused(rows, moments, *slates) if rows.roles["time"] else slates


def _number_in_time_order(
    rows: Rows, events: np.ndarray, timeline: Timeline
) -> tuple[np.ndarray, np.ndarray]:
    """The slate of each showing, and the earliest event of each slate."""
    slates = timeline.slates[events] if rows.roles["slate"] else rows.list_numbers()[events]
    if slates[unnamed := slates.argmin()] < 0:
        raise InputError(f"{rows.place(events[unnamed])} has no slate: {rows.roles['slate']!r} is empty")
    sizes = np.bincount(slates)
    if sizes[largest := sizes.argmax()] > MAX_SLATE_ROWS:
        event = int(events[(slates == largest).argmax()])
        which = f"the slate {rows.quote('slate', event)}" if rows.roles["slate"] else "its slate"
        raise InputError(
            f"{rows.place(event)}: {which} has {sizes[largest]:,} rows, and the most is {MAX_SLATE_ROWS:,}; "
            "a slate is what one user was shown at once"
        )
    ranks = np.empty_like(timeline.order)
    ranks[timeline.order] = np.arange(rows.count)
    starts = np.full(len(sizes), rows.count)
    np.minimum.at(starts, slates, ranks[events])
    numbers = np.bincount(starts[sizes > 0], minlength=rows.count)
    return numbers.cumsum()[starts[slates]] - 1, timeline.order[numbers > 0]


def _require_constant(
    rows: Rows, role: str, codes: np.ndarray, events: np.ndarray, named: np.ndarray, problem: str
) -> None:
    """Refuses a slate among whose `events` the codes differ."""
    firsts = np.full(rows.count, rows.count)
    np.minimum.at(firsts, named[events], events)
    if len(odd := events[codes[events] != codes[firsts[named[events]]]]):
        event, first = int(odd[0]), int(firsts[named[odd[0]]])
        raise InputError(
            f"{rows.place(event)}: the slate {rows.quote('slate', event)} {problem}: "
            f"{rows.quote(role, event)} here, and {rows.quote(role, first)} in {rows.place(first)}"
        )


def _positions(rows: Rows, events: np.ndarray) -> np.ndarray:
    whole, positions = rows.database.arrays(r"""
        SELECT digits != '', coalesce(try_cast(digits AS BIGINT), 0) FROM (
            SELECT regexp_extract(coalesce("position", ''), '^([-+]?\d{1,18})([.,]0+)?$', 1) AS digits
            FROM events)
    """)
    if not whole[event := events[whole[events].argmin()]]:
        raise InputError(
            f"{rows.place(event)}: the position {rows.roles['position']!r} is "
            f"{rows.quote('position', event)}, and must be a whole number"
        )
    return positions[events]


def _merge_repeats(order: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the showings in `order`, the first with each key; and for every showing, which of those it joins."""
    _, firsts, by_key = np.unique(keys[order], return_index=True, return_inverse=True)
    groups = np.empty(len(order), np.int64)
    groups[order] = firsts.argsort().argsort()[by_key]
    return order[np.sort(firsts)], groups


def _amounts(rows: Rows, role: str, shown: Showings, groups: np.ndarray) -> np.ndarray:
    """For each item shown, the sum over its rows and over the actions that follow them."""
    amounts = amounts_in(rows, role)
    if shown.targets is not None:
        amounts = np.bincount(shown.targets + 1, amounts, rows.count + 1)[1:]
    return np.bincount(groups, amounts[shown.events])


def _searches(rows: Rows, events: np.ndarray, named: np.ndarray, earliest: np.ndarray) -> Column:
    texts, codes = searches_in(rows)
    if rows.roles["slate"]:
        _require_constant(rows, "search", codes, events, named, "has two queries")
    return Column(texts, codes[earliest])


def _context(rows: Rows, role: str, events: np.ndarray, named: np.ndarray, earliest: np.ndarray) -> Column:
    values, codes = as_context(*rows.number(role), earliest)
    if rows.roles["slate"]:
        # Empty counts as a value: a column that is filled only where there was a click leaks the label.
        _require_constant(
            rows, role, codes, events, named, f"has two values of the context {rows.roles[role]!r}"
        )
    return Column(values, codes[earliest])
