"""Which of a log's actions or labels count against an item."""

from collections.abc import Sequence

import numpy as np

from ..events import MAX_ACTIONS, action_key
from ..signs import low_ratings, ratings_among, says_dislike, says_wanted
from .columns import listing, names_an_outcome
from .options import LogOptions, comma_list

RETURN = "return"  # the action of a row with a negative quantity
_MOST_LOW_RATINGS = 0.6  # of the events. With more, the numbers may be counts or codes


def asked_dislikes(options: LogOptions) -> tuple[str, ...] | None:
    """The actions that --dislikes names, or None if it was not given."""
    if options.dislikes is None:
        return None
    return () if options.dislikes.strip().lower() == "none" else comma_list(options.dislikes)


def dislikes_among(names: Sequence[str], options: LogOptions, are_ratings: bool = False) -> tuple[str, ...]:
    if (asked := asked_dislikes(options)) is not None:
        keys = set(map(action_key, asked))
        return tuple(name for name in names if action_key(name) in keys)
    return (*(low_ratings(names) if are_ratings else ()), *filter(says_dislike, names))


def disliked_actions(
    column: str | None, names: Sequence[str], actions: np.ndarray, options: LogOptions
) -> tuple[tuple[str, ...], str | None]:
    """Of an event log, whose `actions` number the names from 1; and any doubt about them."""
    are_ratings = bool(column and names_an_outcome(column))
    dislikes = dislikes_among(names, options, are_ratings)
    if options.dislikes is not None:
        return dislikes, None
    if not are_ratings and set(names) == {"0", "1"}:
        return (), (
            f"{column!r} holds 0 and 1. If 0 means that the item was passed over or disliked, add "
            "--dislikes 0. If they are two wanted actions, add --dislikes none"
        )
    low = list(ratings_among(dislikes))
    share = np.isin(actions, [1 + names.index(name) for name in low]).mean()
    if len(ratings_among(names)) > 2 and share > _MOST_LOW_RATINGS:
        return dislikes, (
            f"{share:.0%} of the values of {column!r} are below the middle of their scale. If those are "
            f"dislikes, add --dislikes {','.join(low[:MAX_ACTIONS])}. "
            "If they are counts or weights, add --dislikes none"
        )
    return dislikes, None


def ranked_labels(
    labels: Sequence[str], values: Sequence[str], dislikes: Sequence[str], were_named: bool
) -> tuple[list[str], str | None]:
    """The wanted labels, the values and the dislikes; and any doubt about the first, which is ranked by.

    Unless they `were_named` in order, they are actions, the commonest first.
    """
    wanted = [label for label in labels if label not in dislikes]
    if labels and not (wanted or values):
        return list(labels), (
            f"The label {labels[0]!r} is a dislike, so ranking by it would put the worst items first. Add a "
            "label that is wanted, or if this one is, add --dislikes none"
        )
    doubt = None
    if not were_named and len(wanted) > 1:
        if first := next(filter(says_wanted, wanted), None):
            wanted.sort(key=lambda label: label != first)
        else:
            doubt = (
                f"Nothing tells which of the actions {listing(wanted)} to rank by. Name the labels with "
                "--label, that one first, and any that count against an item with --dislikes"
            )
    return [*wanted, *values, *(label for label in labels if label in dislikes)], doubt
