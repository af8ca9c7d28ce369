"""Who asks, when and where, for a version with live counters."""

from typing import NamedTuple

import numpy as np

from .recent import ENTRY, Entries

NO_ENTRIES, NO_FEATURES = np.zeros(0, ENTRY), np.zeros(0, np.float32)


class Surprises(NamedTuple):
    """Of a user's newest shows of catalogue items: the first label, less its chance with anyone."""

    rows: np.ndarray
    amounts: np.ndarray  # float32; a slate's add up to about 0


class Visitor(NamedTuple):
    user: int  # their key
    moment: float
    codes: np.ndarray  # [context columns]
    sent: Entries = NO_ENTRIES  # the request's own history, newest first
    stored: Entries = NO_ENTRIES  # their stored events that name no impression, newest first
    without: int = 0  # the key of an item to leave out of the history, for an explanation
    search: int = 0  # the key of their query
    features: np.ndarray = NO_FEATURES  # in place of the user file's, where they are not NaN
    signals: np.ndarray | None = None  # the counters' signals of the candidates, once they have been read
