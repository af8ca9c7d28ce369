"""Laying out a version's counters, by rules that follow the log's own size and pace."""

import numpy as np

from ...attributes import scalars, tag_text
from ...catalogue.vocabulary import UNKNOWN, keys_of
from ...feed import search_key, user_key
from ...logs.event_log import ItemFile, context_of
from ...logs.impression_log import ImpressionLog
from ...networks.history import positions_in
from ...signals.clock import TrafficClock, pace_of
from ...signals.context import ContextColumn
from ...signals.counters.layout import (
    BUCKET_EDGES,
    CROSSED_COLUMNS,
    UNIT,
    Capacities,
    FeatureCoding,
    Fixed,
    Layout,
    buckets,
)
from ...signals.counters.state import SHOW, Slates
from ...signals.counters.tally import SCALES
from ...training.items import NO_FILE, Items
from .logs import targets_of

_INDICATORS = 8
_HEADROOM = 4
_CODED_VALUES = 1_000
_PRIOR_LABELS = 10  # a place or a context needs about so many before its own rate counts


def slates_of(log: ImpressionLog, items: Items, context: tuple[ContextColumn, ...]) -> Slates:
    users = np.array(list(map(user_key, log.user_ids)))[log.users]
    codes = np.zeros((len(users), len(context)), np.int64)
    for at, column in enumerate(context):
        codes[:, at] = column.code_all(log.context[column.name])
    rows, labels = log.items.astype(np.int64), log.outcomes @ (1 << np.arange(len(log.labels)))
    keys = keys_of(items.vocabulary.ids)[rows]
    amounts = np.zeros((len(rows), len(log.labels) * bool(log.amounts)))
    for name in log.amounts.keys() & log.labels:
        amounts[:, log.labels.index(name)] = log.amounts[name]
    texts, of_slates = log.searches or ([], np.full(len(users), -1))
    searches = np.array([*map(search_key, texts), 0], np.int64)[of_slates]
    return Slates(
        users,
        log.moments.astype(float),
        codes,
        np.full(len(users), SHOW),
        log.offsets.copy(),
        keys,
        rows,
        labels,
        amounts,
        searches,
    )


def plan_counters(
    log: ImpressionLog,
    items: Items,
    item_file: ItemFile | None,
    user_file: ItemFile | None,
    learned: int,
    scales: np.ndarray,
) -> tuple[Layout, Slates]:
    """Labels are read only from the first `learned` slates. scales: as `Fixed.amounts`."""
    item_file, user_file = item_file or NO_FILE, user_file or NO_FILE
    context = tuple(ContextColumn.of(*named) for named in context_of(log.context, slice(learned)).items())
    slates = slates_of(log, items, context)
    used, tag_columns = np.unique(item_file.tag_columns[items.file_tags], return_inverse=True)
    item_names, listed = features_of(item_file)
    entries = np.full(len(items.vocabulary) + 1, UNKNOWN)
    entries[items.vocabulary.rows(item_file.ids)] = np.arange(len(item_file.ids))
    user_keys, (user_names, user_features) = (
        np.array(list(map(user_key, user_file.ids)), np.int64),
        features_of(user_file),
    )
    by_key = user_keys.argsort()
    targets = targets_of(log, scales[:, UNIT].tolist())[: log.offsets[learned]]
    totals = 1 + targets.sum(0, np.float64)
    fixed = Fixed(
        np.append(np.log(2) / half_lives(log, learned), 0),
        totals / totals[0],
        *_usual_rates(log, targets[:, 0], slates, context, learned),
        np.array([min(len(column.values), _INDICATORS) for column in context], np.int64),
        items.tags.offsets,
        items.tags.values,
        tag_columns,
        listed[entries],
        user_keys[by_key],
        user_features[np.append(by_key, UNKNOWN)],
        np.array([2 ** (len(log.labels) - len(log.dislikes)) - 1]),
        scales,
        np.array([int(log.searches is not None)]),
    )
    attributes = tuple(item_file.columns[column] for column in used)
    codings = tuple(_coding(user_file, name, user_features[:-1, at]) for at, name in enumerate(user_names))
    capacities = _capacities(log, items, context)
    return Layout(
        log.labels, context, attributes, item_names, user_names, capacities, fixed, user_coding=codings
    ), slates


def half_lives(log: ImpressionLog, slates: int) -> np.ndarray:
    """From the time in which a typical item or user is met ten times, to an eighth of the log."""
    moments = TrafficClock.new(pace_of(log.moments)).advance(log.moments[:slates].astype(float))
    ends = log.offsets[: slates + 1]
    longest = max(moments[-1] - moments[0], 60) / 8
    gaps = (
        _median_gap(log.users[:slates], moments),
        _median_gap(log.items[: ends[-1]], moments.repeat(np.diff(ends))),
    )
    return np.geomspace(np.clip(10 * min(gaps), longest / 10_000, longest / 27), longest, SCALES - 1)


def _median_gap(owners: np.ndarray, moments: np.ndarray) -> float:
    order = owners.argsort(kind="stable")
    gaps = np.diff(moments[order])[np.diff(owners[order]) == 0]
    return float(np.median(gaps[gaps > 0])) if gaps.any() else np.inf


def _usual_rates(
    log: ImpressionLog, happened: np.ndarray, slates: Slates, context: tuple[ContextColumn, ...], learned: int
) -> tuple[np.ndarray, np.ndarray]:
    """The first label's rate by size and place, and a factor on it for each context code."""
    sizes, side = np.diff(log.offsets[: learned + 1]), len(BUCKET_EDGES)
    usual = (happened.sum() + 1) / (len(happened) + 2)
    expected = np.full(len(happened), usual)

    def fit(codes: np.ndarray, count: int) -> np.ndarray:
        seen, due = (np.bincount(codes, x, count) + _PRIOR_LABELS for x in (happened, expected))
        expected[:] *= (seen / due)[codes]
        return seen / due

    by_size = fit(buckets(sizes - 1).repeat(sizes), side)
    # With no positions, the order of a slate's rows says nothing, or gives the label away.
    by_place = np.ones(side) if log.positions is None else fit(buckets(positions_in(sizes)), side)
    width = max((column.codes for column in context), default=0)
    by_context = [fit(codes.repeat(sizes), width) for codes in slates.contexts[:learned].T]
    return usual * np.outer(by_size, by_place), np.array(by_context).reshape(len(context), width)


def features_of(file: ItemFile) -> tuple[tuple[str, ...], np.ndarray]:
    """[ids + 1, columns]: a number's percentile, or how rare a category is; -1 where there is none."""
    table = np.full((len(file.ids) + 1, len(file.columns)), -1, np.float32)
    owners, tags = file.tags.T
    counts = np.bincount(tags)
    for at, name in enumerate(file.columns):
        if (numbers := file.numbers.get(name)) is not None:
            given = np.flatnonzero(~np.isnan(numbers))
            table[given, at] = np.searchsorted(np.sort(numbers[given]), numbers[given]) / len(given)
        else:
            own = np.flatnonzero(file.tag_columns == at)
            rarity = np.full(len(counts), -1.0)
            rarity[own[np.argsort(-counts[own], kind="stable")]] = np.log1p(np.arange(len(own)))
            np.maximum.at(table[:, at], owners, rarity[tags])
    varied = table[:-1].std(0) > 0 if len(file.ids) else np.zeros(len(file.columns), bool)
    return tuple(name for name, kept in zip(file.columns, varied, strict=True) if kept), table[
        :, varied
    ].copy()


def _coding(file: ItemFile, name: str, features: np.ndarray) -> FeatureCoding:
    """features: [ids], as `features_of` gives that column."""
    if (numbers := file.numbers.get(name)) is not None:
        given = np.flatnonzero(~np.isnan(numbers))
        values, firsts = np.unique(numbers[given], return_index=True)
        some = np.unique(np.linspace(0, len(values) - 1, _CODED_VALUES).astype(int))
        return FeatureCoding(values[some].tolist(), features[given[firsts[some]]].tolist())
    by_text: dict[str, float] = {}
    for own, feature in zip(file.attributes, features.tolist(), strict=True):
        for text in map(tag_text, scalars(own.get(name)) if feature >= 0 else ()):
            by_text[text] = min(feature, by_text.get(text, feature))
    frequent = sorted(by_text, key=by_text.__getitem__)[:_CODED_VALUES]
    return FeatureCoding(frequent, [by_text[text] for text in frequent])


def _capacities(log: ImpressionLog, items: Items, context: tuple[ContextColumn, ...]) -> Capacities:
    def room(needed: int, least: int, most: int) -> int:
        return int(np.clip(_HEADROOM * needed, least, most))

    rows, labelled = len(log.items), int(log.outcomes.any(1).sum())
    crossed = sum(min(rows, len(log.item_ids) * column.codes) for column in context[:CROSSED_COLUMNS])
    shared = len(log.item_ids) + len(items.file_tags) + sum(column.codes for column in context) + crossed
    shared += rows * (log.searches is not None)
    return Capacities(
        room(shared, 1 << 18, 1 << 23),
        room(len(log.user_ids), 1 << 18, 1 << 23),
        room(min(8 * labelled, len(log.item_ids) ** 2), 1 << 20, 1 << 23),
        room(rows, 1 << 21, 1 << 24),
        room(labelled, 1 << 20, 1 << 24),
    )
