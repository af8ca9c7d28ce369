"""Reading a log of events or of impressions."""

from contextlib import closing

import numpy as np

from ..errors import InputError
from ..memory import memory_size
from .checks.columns import check_columns
from .checks.repeats import copies, crawled
from .columns import numbered, without_times
from .database import Database
from .dislikes import disliked_actions
from .event_log import EventLog, context_of
from .histories import unpack_lists
from .impression_log import ImpressionLog
from .impressions.slates import group_into_slates
from .options import LogOptions, Source
from .rows import Rows
from .source import TOO_LARGE, blaming
from .values.context import as_context
from .values.times import read_times

_BYTES_PER_EVENT = 120  # the arrays at their peak, and a quarter of memory for the database


def read_log(source: Source, options: LogOptions | None = None) -> EventLog | ImpressionLog:
    """A table, a file, or the files of a folder or a glob in the order of their names.

    The result is an ImpressionLog if `options.impressions`.
    """
    options = options or LogOptions()
    options.check()
    with closing(Database()) as database:
        rows = Rows(database, source, options)
        with blaming(source):
            unpack_lists(rows)
            if not rows.count:
                raise InputError(f"none of its {rows.skipped:,} rows has both a user and an item")
            # The rows can spill to disk, but the arrays cannot: the system would end us with no word of why.
            if rows.count * _BYTES_PER_EVENT > memory_size():
                raise InputError(f"with {rows.count:,} events, {TOO_LARGE}")
            (timed,) = database.values("SELECT count(time) > 0 FROM events")
            if options.impressions and not (timed or options.anonymous):
                raise InputError(
                    f"{rows.place(0)} has no time, nor has any other; mend them{without_times(options)}"
                )
            if timed:
                moments = read_times(database, options, rows.place, rows.exact)
            else:
                rows.roles["time"] = None
                moments = rows.tie_ranks.astype(float) if rows.roles["tie"] else np.arange(float(rows.count))
            return group_into_slates(rows, moments) if options.impressions else _group_by_user(rows, moments)


def _group_by_user(rows: Rows, moments: np.ndarray) -> EventLog:
    user_ids, users = rows.number("user")
    item_ids, items = rows.number("item")
    action_names, actions = rows.actions()
    # A store puts the events that have no time first.
    undated = np.isnan(moments)
    moments[undated] = np.nanmin(moments)
    order, users = rows.by_user(users, moments)
    items, moments = items[order], moments[order]
    tied = (users[1:] == users[:-1]) & (moments[1:] == moments[:-1])
    check_columns(rows, action_names, tied=not rows.roles["time"] or bool(tied.any()))
    dislikes, doubt = disliked_actions(rows.roles["action"], action_names, actions, rows.options)
    if (dropped := copies(rows, order, users, moments) | crawled(rows, user_ids, users, items)).any():
        order, users, items, moments = (array[~dropped] for array in (order, users, items, moments))
    offsets = np.concatenate([[0], np.bincount(users).cumsum()])
    named = numbered(rows.roles, "context")
    context = {column: as_context(*rows.number(role), order) for role, column in named.items()}
    return EventLog(
        user_ids,
        item_ids,
        action_names,
        offsets,
        items,
        actions[order],
        moments,
        columns={role: column for role, column in rows.roles.items() if role not in named},
        skipped_rows=rows.skipped,
        warnings=rows.warnings,
        dislikes=dislikes,
        doubts=(*rows.doubts, *filter(None, [doubt])),
        undated=undated[order] if undated.any() else None,
        context=context_of(context, order),
    )
