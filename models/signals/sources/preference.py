"""What kind of item a user picks from what is shown, beyond what everyone picks.

Each item has a vector of its attributes. A user's is the mean over what they were shown, weighted by
the surprises. So passing over a film that others choose counts against its kind.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import torch

from ....kernels.jit import cached_jit
from ....kernels.jit.simd import LANES, LINE, Array, fma, lane_sum, load, splat, store
from ...arrays import require_kinds
from ...attributes import Tag
from ...catalogue.describer import Descriptions, Tags, mean_of
from ...catalogue.text import unit_rows
from ...catalogue.vocabulary import Vocabulary
from ..events import LaterEvents
from ..source import Candidates, Request, Saved, Source
from .likeness import dots_with, part_of_row, with_rows

_SCALES = LINE  # a vector starts with a place for each of so many numeric attributes,
_THEMES = 2 * LINE  # and goes on with the directions in which all attributes vary most
_PRIOR_SHOWS = 50
_SAMPLE_ITEMS = 50_000


@dataclass(frozen=True)
class Preference(Source):
    scales: Sequence[str]  # the numeric attributes
    by_tag: np.ndarray  # [tags, D]: what each adds to an item's vector
    mean: np.ndarray  # [D], of those sums
    trained: np.ndarray  # [items, D]
    new: np.ndarray  # the same for the items that came later
    retrieval_weights: Mapping[str, float] = field(default_factory=dict)
    reads_surprises: ClassVar[bool] = True

    @classmethod
    def of(cls, tags: Tags, names: Sequence[Tag], rarities: np.ndarray) -> Self | None:
        """tags: of the whole catalogue."""
        if not len(tags.values):
            return None
        count = int(tags.values.max()) + 1
        scales, places = _places_on_scales(names[:count])
        sample = tags.take(np.random.default_rng(0).permutation(len(tags.offsets) - 1)[:_SAMPLE_ITEMS])
        by_tag = np.concatenate([places, _themes(sample, places, rarities[:count], names[:count])], 1)
        sums = _sums(by_tag, tags)
        mean = sums[np.diff(tags.offsets) > 0].mean(0)
        return cls(scales, by_tag, mean, sums[:0], sums[:0])._with_catalogue(tags)

    @property
    def signals(self) -> Sequence[str]:
        return ["themes", *(f"high {name}" for name in self.scales)]

    @property
    def personal_signals(self) -> Sequence[str]:
        return self.signals

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        bounds = batch.offsets.tolist()
        for request, start, stop in zip(batch.requests, bounds, bounds[1:], strict=False):
            if request.surprises and len(request.surprises.rows):
                user = _user(self.trained, self.new, *request.surprises)
                _read(
                    out[start:stop],
                    column,
                    len(self.scales),
                    user,
                    self.trained,
                    self.new,
                    batch.rows[start:stop],
                )

    def retrieval_scores(self, request: Request, rows: np.ndarray | None) -> np.ndarray | None:
        if not (request.surprises and len(request.surprises.rows) and self.retrieval_weights):
            return None
        themes, *scales = (self.retrieval_weights.get(name, 0) for name in self.signals)
        user = _user(self.trained, self.new, *request.surprises)
        user[: len(scales)] *= scales
        user[_SCALES:] *= themes
        return dots_with(
            user,
            self.trained,
            self.new,
            np.arange(len(self.trained) + len(self.new)) if rows is None else rows,
        )

    def continued(self, name: str, events: LaterEvents) -> Self:
        return self._with_catalogue(events.descriptions.tags)

    def with_new_items(self, name: str, rows: np.ndarray, items: Descriptions, rarities: np.ndarray) -> Self:
        return replace(self, new=with_rows(self.new, rows - len(self.trained), self._vectors(items.tags)))

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        fields, arrays = saved
        require_kinds(
            arrays, dict.fromkeys(("by_tag", "trained", "new"), (np.float32, 2)) | {"mean": (np.float32, 1)}
        )
        weights = {name: float(weight) for name, weight in fields["retrieval_weights"].items()}
        if not (
            {array.shape[-1] for array in arrays.values()} == {_SCALES + _THEMES}
            and (len(arrays["trained"]), len(arrays["new"])) == (len(vocabulary), 0)
            and len(fields["scales"]) <= _SCALES
            and np.isfinite([*(array.sum() for array in arrays.values()), *weights.values()]).all()
        ):
            raise ValueError("its vectors of attributes are damaged")
        by_tag, mean, trained, new = (arrays[name] for name in ("by_tag", "mean", "trained", "new"))
        return cls(list(fields["scales"]), by_tag.copy(), mean, trained, new.copy(), weights)

    def _with_catalogue(self, tags: Tags) -> Self:
        (trained := self._vectors(tags)).setflags(write=False)  # as when loaded, for the same compiled code
        return replace(self, trained=trained)

    def _vectors(self, tags: Tags) -> np.ndarray:
        """An item with no tags gets zeros."""
        vectors = (_sums(self.by_tag, tags) - self.mean) * (np.diff(tags.offsets) > 0)[:, None]
        vectors[:, _SCALES:] = unit_rows(vectors[:, _SCALES:])
        return vectors


def _sums(by_tag: np.ndarray, tags: Tags) -> np.ndarray:
    sizes = np.diff(tags.offsets).astype(np.float32)
    return mean_of(torch.from_numpy(by_tag), *tags).numpy() * sizes[:, None]


def _places_on_scales(names: Sequence[Tag]) -> tuple[list[str], np.ndarray]:
    """The numeric attributes, and [tags, _SCALES]: where each of their ranges lies, from -0.5 to 0.5."""
    ranges: dict[str, list[tuple[float, int]]] = {}
    for tag, (name, top) in enumerate(names):
        if name and isinstance(top, float):
            ranges.setdefault(name, []).append((top, tag))
    scales, places = sorted(ranges)[:_SCALES], np.zeros((len(names), _SCALES), np.float32)
    for at, name in enumerate(scales):
        tags = [tag for _, tag in sorted(ranges[name])]
        places[tags, at] = (np.arange(len(tags)) + 0.5) / len(tags) - 0.5
    return scales, places


def _themes(sample: Tags, places: np.ndarray, rarities: np.ndarray, names: Sequence[Tag]) -> np.ndarray:
    """[tags, _THEMES]: latent semantic analysis, in which each attribute weighs the same."""
    items, columns = (
        len(sample.offsets) - 1,
        np.unique([str(name) for name, _ in names], return_inverse=True)[1],
    )
    weights = rarities * np.array([not isinstance(value, float) for _, value in names])
    squares = np.bincount(columns[sample.values], weights[sample.values] ** 2, columns.max() + 1) / items
    weights = (weights / np.sqrt(squares[columns] + 1e-9)).astype(np.float32)
    owners = np.arange(items).repeat(np.diff(sample.offsets))
    indices = torch.from_numpy(np.stack([owners, sample.values]))
    having = torch.sparse_coo_tensor(
        indices, torch.ones(len(owners)), (items, len(names)), check_invariants=False
    )
    own, scaled = torch.from_numpy(weights)[:, None], 2 * torch.from_numpy(places)

    # Subspace iteration, on each item's weighted tags and places, less their mean.
    basis = torch.randn(items, _THEMES, generator=torch.Generator().manual_seed(0))
    by_tag = basis[:0]
    for _ in range(8):
        summed = having.T @ (basis - basis.mean(0))
        directions = torch.linalg.qr(torch.cat([own * summed, scaled.T @ summed]))[0]
        by_tag = own * directions[: len(names)] + scaled @ directions[len(names) :]
        basis = having @ by_tag
    return np.pad(by_tag.numpy(), ((0, 0), (0, _THEMES - by_tag.shape[1])))


@cached_jit
def _user(trained: Array, new: Array, rows: Array, surprises: Array) -> Array:
    user = np.empty(_SCALES + _THEMES, np.float32)
    for at in range(0, len(user), LANES):
        total = splat(0)
        for index in range(len(rows)):
            total = fma(part_of_row(trained, new, rows[index], at), surprises[index], total)
        store(user, (at,), total / np.float32(len(rows) + _PRIOR_SHOWS))
    return user


@cached_jit
def _read(out: Array, column: int, scales: int, user: Array, trained: Array, new: Array, rows: Array) -> None:
    products = np.empty(_SCALES, np.float32)
    for index in range(len(rows)):
        themes = splat(0)
        for at in range(_SCALES, len(user), LANES):
            themes = fma(part_of_row(trained, new, rows[index], at), load(user, (at,)), themes)
        for at in range(0, scales, LANES):
            store(products, (at,), part_of_row(trained, new, rows[index], at) * load(user, (at,)))
        out[index, column] = lane_sum(themes)
        for at in range(scales):
            out[index, column + 1 + at] = products[at]
