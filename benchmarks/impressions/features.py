"""The LightGBM peer's features. The replay and the server share this code, and differ in where counts lie."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from .counters import FIRST, LAST, LAST_CLICK, SUMS, TIMESCALES, co_click, count
from .workloads import Workload

SITE = ANYTHING = 0
_ALL, _EVER, _HOUR_AND_EVER = slice(None), slice(4, 5), slice(1, 5, 3)  # of TIMESCALES
_PRIOR_SHOWS, _PRIOR_CO_CLICKS, _MAX_CATEGORIES, _TAGS_COUNTED = 5, 5, 64, 2


class Scope(NamedTuple):
    """Counters that rows read and add to. Each has an owner and a subject, such as a user and a tag."""

    owners: np.ndarray  # [rows or 1]
    subjects: np.ndarray  # [rows or 1, slots]
    timescales: slice


class Features(NamedTuple):
    """Ids are numbered in one series, so that no two kinds of counter share a name. Items come first."""

    items: dict[str, int]
    users: dict[str, int]
    contexts: dict[str, int]
    groups: np.ndarray  # [1 + items, groups]: an item's tags, then its section or author
    item_table: np.ndarray  # [1 + items, columns]
    user_table: np.ndarray  # [users, columns]
    categorical: list[int]
    priors: np.ndarray  # [channels]: the mean amount of a row

    @classmethod
    def of(cls, work: Workload) -> "Features":
        items, users = pd.read_csv(work.keywords["items"], index_col=0), work.keywords.get("users")
        users = pd.read_csv(users, index_col=0) if users else pd.DataFrame(index=work.rows.user.unique())
        items = items.reindex(items.index.union(work.rows["item"].unique(), sort=False))
        tags = items.pop(work.tags).fillna("").str.replace(",", "|")
        first_tags = tags.str.split("|", expand=True).iloc[:, :_TAGS_COUNTED].fillna("")
        named = np.column_stack([first_tags, *(f"{name}=" + items[name].astype(str) for name in work.groups)])
        groups = pd.factorize(named.ravel())[0].reshape(named.shape) + 1 + len(items)
        items = pd.concat(
            [items, first_tags.add_prefix("tag"), tags.str.get_dummies().add_prefix("has")], axis=1
        )
        (item_table, item_kinds), (user_table, user_kinds) = _numbers(items), _numbers(users)
        first_user = int(groups.max()) + 1
        return cls(
            _numbered(items.index, 1),
            _numbered(users.index, first_user),
            _numbered(work.rows.context.unique(), first_user + len(users)),
            np.pad(groups, ((1, 0), (0, 0))),
            np.pad(item_table, ((1, 0), (0, 0))),
            user_table,
            np.flatnonzero([True, *item_kinds, *user_kinds]).tolist(),
            row_amounts(work)[: work.cut].mean(0),
        )

    def ids(self, rows: pd.DataFrame) -> tuple[np.ndarray, ...]:
        known = {"user": self.users, "item": self.items, "context": self.contexts}
        return tuple(rows[name].astype(str).map(known[name]).to_numpy(np.int64) for name in known)

    def scopes(self, users: np.ndarray, items: np.ndarray, contexts: np.ndarray) -> list[Scope]:
        site, anything = np.array([SITE]), np.array([[ANYTHING]])
        return [
            Scope(site, items[:, None], _ALL),
            Scope(site, self.groups[items], _EVER),
            Scope(contexts, items[:, None], _EVER),
            Scope(users, anything, _ALL),
            Scope(users, contexts[:, None], _HOUR_AND_EVER),
            Scope(users, items[:, None], _HOUR_AND_EVER),
            Scope(users, self.groups[items], _EVER),
        ]

    def table(
        self,
        ids: Sequence[np.ndarray],
        now: np.ndarray,
        counters: Iterator[np.ndarray],
        co_clicks: np.ndarray,
    ) -> np.ndarray:
        """[rows, features], from each scope's counters [rows or 1, slots, width] and co-clicks [rows, 2]."""
        users, items, contexts = ids
        first_user = next(iter(self.users.values()))
        parts = [contexts[:, None] - first_user - len(self.users), self.item_table[items]]
        parts.append(self.user_table[users - first_user])
        scopes, own = self.scopes(*ids), next(counters)
        for scope, found in zip(scopes, chain([own], counters), strict=True):
            parts.append(self._read(found, now, scope.timescales))
        # Co-clicks over what the item's own rate would give.
        shows, clicks = own[:, 0, -len(self.priors) :].T[:2]
        expected = (
            co_clicks[:, :1] * ((clicks + _PRIOR_SHOWS * self.priors[1]) / (shows + _PRIOR_SHOWS))[:, None]
        )
        parts += [co_clicks, (co_clicks[:, 1:] + _PRIOR_CO_CLICKS) / (expected + _PRIOR_CO_CLICKS)]
        parts = [np.broadcast_to(part, (len(items), part.shape[1])) for part in parts]
        return np.concatenate(parts, 1, dtype=np.float32)

    def _read(self, counters: np.ndarray, now: np.ndarray, timescales: slice) -> np.ndarray:
        """Shows, clicks, each channel's smoothed rate, and how long ago things happened."""
        times = counters[..., [FIRST, LAST, LAST_CLICK]]
        ago = np.where(times > 0, np.maximum(now[:, None, None] - times, 0), np.nan)
        sums = counters[..., SUMS:].reshape(*counters.shape[:2], len(TIMESCALES), -1)[:, :, timescales]
        sums = sums * np.exp(-np.fmax(ago[..., LAST, None], 0) / TIMESCALES[timescales])[..., None]
        rates = (sums[..., 1:] + _PRIOR_SHOWS * self.priors[1:]) / (sums[..., :1] + _PRIOR_SHOWS)
        parts = [sums[..., :2], rates]
        if timescales != _EVER:
            parts += [ago, ago[..., LAST_CLICK] - ago[..., LAST]]
        return np.concatenate([part.reshape(len(counters), -1) for part in parts], 1, dtype=np.float32)


def exposure(positions: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
    """[rows, 2]: how high on the page, and a click's chance in a slate that long. Only the past tells."""
    return np.stack(np.broadcast_arrays(1 / np.log2(2 + positions), 1 / sizes), 1)


def row_amounts(work: Workload) -> np.ndarray:
    """[rows, channels]: a show, the labels, and with slates the exposure."""
    rows = work.rows
    channels = [np.ones(len(rows)), rows[work.labels]]
    if work.slated:
        channels.append(exposure(rows.position, rows.groupby("slate").slate.transform("size")))
    return np.ascontiguousarray(np.column_stack(channels))


def count_scope(scope: Scope, times: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, ...]:
    """What `count` gives, and each counter's owner and subject [keys, 2]."""
    names = scope.owners[:, None] << 32 | scope.subjects
    names, keys = np.unique(names, return_inverse=True)
    return *count(keys, times, amounts), np.stack(np.divmod(names, 1 << 32), 1)


def replay(work: Workload, features: Features) -> np.ndarray:
    """[rows, features] of both parts, each row as things stood just before its moment."""
    ids, times, amounts = features.ids(work.rows), work.rows.time.to_numpy(), row_amounts(work)
    counters = (count_scope(scope, times, amounts)[0] for scope in features.scopes(*ids))
    return features.table(ids, times, counters, co_click(*ids[:2], times, amounts[:, 1].astype(int))[0])


def _numbered(ids: Sequence[object], first: int) -> dict[str, int]:
    return {str(name): number for number, name in enumerate(ids, first)}


def _numbers(table: pd.DataFrame) -> tuple[np.ndarray, list[bool]]:
    """The numbers, and the text with few values as categories; and which columns are those."""
    numbers, text = table.select_dtypes("number"), table.select_dtypes(exclude="number")
    codes = [pd.factorize(text[name])[0] for name in text if text[name].nunique() <= _MAX_CATEGORIES]
    return np.column_stack([numbers, *codes]).astype(np.float32), [False] * numbers.shape[1] + [True] * len(
        codes
    )
