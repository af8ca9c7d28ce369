"""A request's rules, applied to the catalogue: what each row gains, and which may be listed together."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import RequestError
from ..requests.filters import MAX_CAPS, Boost, Condition, Filter, conditions_in
from ..requests.rank import Request
from .columns import narrow_few, narrow_many, within_caps
from .listing import SHOWN, Listing

_FEW, _REMEMBERED = 20_000, 8
_WIDER, _SPARE_PER_VALUE = 8, 32


class Selection(NamedTuple):
    listing: Listing
    filter: Filter = ()
    boosts: tuple[Boost, ...] = ()
    caps: tuple[tuple[str, int], ...] = ()
    multiplier: str | None = None  # the attribute whose log is added

    @staticmethod
    def of(listing: Listing, request: Request) -> Selection | None:
        """The request's rules and the hidden items, or None if there are neither."""
        filter, boosts, caps = request.filter, request.boosts, request.max_per
        if not (filter or boosts or caps or request.multiply_by):
            return None if listing.states is None else Selection(listing)
        _require_attributes(listing, "filter", [x.attribute for x in conditions_in(filter)])
        _require_attributes(listing, "boosts", [x.attribute for b in boosts for x in conditions_in(b.filter)])
        _require_attributes(listing, "max_per", [name for name, _ in caps])
        if request.multiply_by:
            _require_attributes(listing, "multiply_by", [request.multiply_by])
            if not len(listing.logs_of(request.multiply_by)):
                raise RequestError(
                    f"multiply_by: the attribute {request.multiply_by[:60]!r} holds no numbers"
                )
        return Selection(listing, filter, boosts, caps, request.multiply_by)

    @property
    def adds_to_scores(self) -> bool:
        return bool(self.boosts or self.multiplier)

    @property
    def most_gain(self) -> float:
        most = float(self.listing.logs_of(self.multiplier).max()) if self.multiplier else 0.0
        return most + sum(max(boost.by, 0) for boost in self.boosts)

    def gains(self, rows: np.ndarray) -> np.ndarray:
        """What the rules add to these rows. Minus infinity for one that may not be listed."""
        records, states = self.listing.records_of(rows), self.listing.states
        shown = np.ones(len(rows), bool) if states is None else states[rows] == SHOWN
        allowed = self._narrowed(shown, self.filter, records)
        return sum(self.gains_by_rule(rows).values(), np.where(allowed, 0, -np.inf))

    def gains_by_rule(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Under each rule's place in the request."""
        records = self.listing.records_of(rows)
        gains = {
            f"boosts[{at}]": boost.by * self._narrowed(np.ones(len(rows), bool), boost.filter, records)
            for at, boost in enumerate(self.boosts)
        }
        return gains | (
            {"multiply_by": self.listing.logs_of(self.multiplier)[rows]} if self.multiplier else {}
        )

    def all_gains(self) -> np.ndarray:
        """`gains` of every row, in float32. The array is shared, so do not change it."""
        recent, rules = self.listing.recent_gains, (self.filter, self.boosts, self.multiplier)
        if (gains := recent.get(rules)) is None:
            if len(recent) >= _REMEMBERED:
                recent.clear()
            gains = recent[rules] = self.gains(np.arange(len(self.listing))).astype(np.float32)
        return gains

    def capped(self, rows: np.ndarray, most: int, spare: int = 0) -> np.ndarray:
        """The places of the first `most` of these rows that the caps let through."""
        if not self.caps:
            return np.arange(min(most, len(rows)))
        # Always as many columns, so that it is compiled once.
        columns = tuple(self.listing.columns[name] for name, _ in (self.caps * MAX_CAPS)[:MAX_CAPS])
        caps = np.array([cap + spare for _, cap in self.caps])
        return within_caps(columns, caps, self.listing.records_of(rows), most)

    def shortlist(self, best: Callable[[int], np.ndarray], size: int, top_k: int) -> np.ndarray:
        """Enough to fill `top_k` places under the caps, in rising order.

        `best(n)` gives the best n rows in order.
        """

        def capped(found: np.ndarray, most: int, spare: int = 0) -> np.ndarray:
            return found[self.capped(found, most, spare)]

        first = found = best(depth := size)
        while self.caps and len(found) == depth and len(capped(found[: depth // 2], top_k)) < top_k:
            found = best(depth := _WIDER * depth)
        if depth == size:
            return np.sort(first)
        # The full score may put a value's items in another order, so each value gets some to spare.
        deeper = (capped(found, size + top_k, spare) for spare in (0, _SPARE_PER_VALUE))
        return np.unique(np.concatenate([first, *deeper]))

    def _narrowed(self, holds: np.ndarray, filter: Filter, records: np.ndarray) -> np.ndarray:
        """`holds`, cleared in place for the records that fail."""
        narrow = narrow_few if len(records) < _FEW else narrow_many
        for part in filter:
            if isinstance(part, Condition):
                name, keys, *test = part
                narrow(holds, records, tuple(self.listing.columns[name]), np.array(keys, np.int64), *test)
            else:
                holds &= np.any([self._narrowed(holds.copy(), one, records) for one in part.options], 0)
        return holds


def _require_attributes(listing: Listing, place: str, names: list[str]) -> None:
    for name in names:
        if name not in listing.columns:
            known = f"the attributes are {', '.join(listing.columns)}"
            none = (
                "this version has no attributes, since it was trained with no item file or by an earlier "
                "jagrank. Train with --items, or store some with POST /v1/items or `jagrank import --items`"
            )
            raise RequestError(
                f"{place}: no item has the attribute {name[:60]!r}; {known if listing.columns else none}"
            )
