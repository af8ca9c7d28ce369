"""The LightGBM peer's counters, run over a log in time order. Rows of one moment don't see each other."""

import numpy as np
from numba import njit

# A counter is these three times, 0 for never, and then [timescales, channels] sums as they stood at LAST.
FIRST, LAST, LAST_CLICK, SUMS = range(4)
TIMESCALES = np.array([600, 3_600, 4 * 3_600, 86_400, 1e18])  # a sum fades by e in so many seconds
RECENT_CLICKS = 10


@njit(cache=True)
def count(keys: np.ndarray, times: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row adds its `amounts` [rows, channels] to its counters, `keys` [rows, slots].

    The channels start with shows and clicks. Returns the counters as each row found them,
    [rows, slots, width], and as they ended, [keys, width].
    """
    channels, done = amounts.shape[1], 0
    counters = np.zeros((keys.max() + 1, SUMS + len(TIMESCALES) * channels))
    found = np.empty((*keys.shape, counters.shape[1]))
    for row in range(len(times) + 1):
        while done < row and (row == len(times) or times[done] < times[row]):
            for key in keys[done]:
                _add(counters[key], times[done], amounts[done])
            done += 1
        if row < len(times):
            found[row] = counters[keys[row]]
    return found, counters


@njit(cache=True)
def _add(counter: np.ndarray, now: float, amounts: np.ndarray) -> None:
    for scale, seconds in enumerate(TIMESCALES):
        kept = np.exp((counter[LAST] - now) / seconds)
        for channel, amount in enumerate(amounts):
            at = SUMS + scale * len(amounts) + channel
            counter[at] = counter[at] * kept + amount
    counter[FIRST], counter[LAST] = counter[FIRST] or now, now
    if amounts[1]:
        counter[LAST_CLICK] = now


@njit(cache=True)
def co_click(
    users: np.ndarray, items: np.ndarray, times: np.ndarray, clicks: np.ndarray
) -> tuple[np.ndarray, dict[tuple[int, int, int], int], np.ndarray]:
    """How a row's item did with those who had lately clicked what its user has.

    Returns shows and clicks [rows, 2], and how things ended: the sum for each (clicked item, shown item,
    0 for shows or 1 for clicks), and each user's recent clicks, newest first and padded with -1.
    """
    pairs, recent = {(0, 0, 0): 0}, np.full((users.max() + 1, RECENT_CLICKS), -1)
    found, done = np.zeros((len(times), 2)), 0
    for row in range(len(times) + 1):
        if row == len(times) or times[done] < times[row]:
            for past in range(done, row):
                for other in recent[users[past]]:
                    for kind in range(1 + clicks[past] if other >= 0 else 0):
                        pairs[other, items[past], kind] = pairs.get((other, items[past], kind), 0) + 1
            for past in range(done, row):
                if clicks[past]:
                    recent[users[past]] = np.roll(recent[users[past]], 1)
                    recent[users[past], 0] = items[past]
            done = row
        if row < len(times):
            for other in recent[users[row]]:
                for kind in range(2):
                    found[row, kind] += pairs.get((other, items[row], kind), 0)
    return found, pairs, recent
