"""Rows that were logged twice, and crawlers. Either fills the top of a list, and makes repeats look usual."""

import numpy as np

from ..columns import listing
from ..rows import Rows

_DAY = 86_400
_CRAWLER_REPEATS, _CRAWLER_RATIO = 50, 10


def copies(rows: Rows, order: np.ndarray, users: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Which events to drop. `order` lists them by user and time; the other arrays are in that order."""
    options, drop = rows.options, np.zeros(len(order), bool)
    same_user = users[1:] == users[:-1]
    tied = same_user & (moments[1:] == moments[:-1])
    if options.duplicates == "keep" or not tied.any():
        return drop
    suspects = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
    instants = np.append(0, (~tied).cumsum())[suspects].astype(np.uint64)
    used = ", ".join(
        f'"{role}"'
        for role, column in rows.roles.items()
        if (column or role == "action") and role not in ("time", "list")
    )
    alike, identical = (
        suspects[_seen_before(hashes[order[suspects]] + instants)]
        for hashes in rows.database.arrays(f"SELECT hash({used}), fingerprint FROM events")
    )
    # With dates alone, or baskets, the same row twice may be two purchases. A showing twice changes no rate.
    dates = rows.roles["time"] and not (moments[suspects] % _DAY).any()
    fine_clock = not dates and (same_user & ~tied).sum() > max(1, tied.sum() - len(alike))
    if options.duplicates == "drop":
        drop[alike] = True
    elif fine_clock and not options.impressions:
        drop[np.intersect1d(alike, identical, assume_unique=True)] = True
    if dropped := int(drop.sum()):
        rows.warnings["copies"] = (
            f"{dropped:,} duplicate rows were logged twice, times and all, and count once. "
            "To count each, add --duplicates keep"
        )
    if kept := len(alike) - dropped:
        rows.warnings["possible copies"] = (
            f"{kept:,} rows repeat another's user, item and time, and are kept. "
            "If they were logged twice, add --duplicates drop"
        )
    return drop


def crawled(rows: Rows, user_ids: list[str], users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Which events to drop, unless the flags keep them."""
    if rows.options.crawlers == "keep":
        return np.zeros(len(users), bool)
    drop, warning = repeats_of_crawlers(user_ids, users, items)
    if warning:
        rows.warnings["crawlers"] = f"{warning}. To count them, add --crawlers keep"
    return drop


def repeats_of_crawlers(
    user_ids: list[str], users: np.ndarray, items: np.ndarray
) -> tuple[np.ndarray, str | None]:
    """The repeats of the few users who repeat items far more than anyone else, and a sentence about them."""
    drop, sizes = np.zeros(len(users), bool), np.bincount(users)
    if sizes.max() <= _CRAWLER_REPEATS:
        return drop, None
    pairs = users.astype(np.int64) << 32 | items
    ordered = np.sort(pairs)
    repeats = np.bincount(ordered[1:][ordered[1:] == ordered[:-1]] >> 32, minlength=len(sizes))
    most = min(max(3, len(sizes) // 20), len(sizes) // 4)
    top = np.argsort(-repeats)[: most + 1]
    gaps = np.flatnonzero(
        repeats[top[:-1]] >= np.maximum(_CRAWLER_REPEATS, _CRAWLER_RATIO * repeats[top[1:]])
    )
    if len(gaps):
        crawlers = top[: gaps[-1] + 1]
        theirs = np.flatnonzero(np.isin(users, crawlers))
        drop[theirs[_seen_before(pairs[theirs])]] = True
        names = listing(user_ids[user] for user in crawlers[:3]) + " and others" * (len(crawlers) > 3)
        return drop, (
            f"{drop.sum():,} repeats of items by {names} are left out as a crawler's, since nobody else "
            f"has over {repeats[top[len(crawlers)]]:,}"
        )
    return drop, None


def _seen_before(keys: np.ndarray) -> np.ndarray:
    seen = np.ones(len(keys), bool)
    seen[np.unique(keys, return_index=True)[1]] = False
    return seen
