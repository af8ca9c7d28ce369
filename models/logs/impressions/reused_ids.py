"""Telling apart slates that share an id, since each day's file may number its slates anew."""

import numpy as np

from ..impression_log import SAME_SLATE_SECONDS
from ..rows import Rows
from .showings import from_labels, number_of_action

_NEXT_DAY_SECONDS = 12 * 3_600  # within one file, which may be several days' files joined


def split_reused(
    rows: Rows, moments: np.ndarray, ids: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From the distinct ids and each event's index among them, or -1, to the same for slates."""
    named = np.flatnonzero(codes >= 0)
    earliest = np.full(len(ids), np.inf)
    np.minimum.at(earliest, codes[named], moments[named])
    if not (moments[named] - earliest[codes[named]] > SAME_SLATE_SECONDS).any():
        return ids, codes

    shown, labelled = _kinds(rows)
    # By id and then by time, so that a label joins the newest slate that began before it.
    order = named[np.lexsort([~shown[named], moments[named], codes[named]])]
    starts = np.diff(codes[order], prepend=-1) != 0

    places = np.flatnonzero(shown[order])
    earlier, later = order[places[:-1]], order[places[1:]]
    gaps = np.where(codes[earlier] == codes[later], moments[later] - moments[earlier], 0)
    files = rows.file_numbers()
    starts[places[1:]] |= (files[earlier] != files[later]) & (gaps > SAME_SLATE_SECONDS)

    after_a_night = np.zeros(len(order), bool)
    after_a_night[places[1:]] = gaps > _NEXT_DAY_SECONDS
    # A labelled row may be dated by its click, so such rows alone are no new slate.
    runs = (starts | after_a_night).cumsum()
    starts |= after_a_night & (np.bincount(runs, ~labelled[order]) > 0)[runs]

    slates = np.full(rows.count, -1)
    slates[order] = starts.cumsum() - 1
    return ids[codes[order[starts]]], slates


def _kinds(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Which events tell of a showing, and which of them have a label of their own."""
    shown, labelled = np.ones(rows.count, bool), np.zeros(rows.count, bool)
    if rows.options.shown_action:
        names, actions = rows.actions()
        shown = actions == number_of_action(rows, names, "--shown-action", rows.options.shown_action)
    elif not rows.options.shown_col:
        labelled = np.asarray(from_labels(rows).outcomes.any(1))
    return shown, labelled
