"""The events that a source is fitted on, in training and in retraining."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..catalogue.describer import Descriptions
from ..feed import Erasures
from ..logs.event_log import Column, ItemFile
from ..requests.items import Record
from .boundary import Boundary
from .neighbours import KEPT_NEIGHBOURS, RANGES, Neighbours


class SignedEvents(NamedTuple):
    """Each user's events with their dislikes, end to end and oldest first."""

    items: np.ndarray
    offsets: np.ndarray  # [users + 1]
    wanted: np.ndarray
    disliked: np.ndarray


@dataclass(frozen=True)
class PastEvents:
    """Each user's events before some cut, but for their dislikes, end to end and oldest first."""

    items: np.ndarray  # [events], catalogue rows
    actions: np.ndarray  # [events]
    offsets: np.ndarray  # [users + 1]
    wanted: np.ndarray  # [events], whether it is worth predicting
    catalogue_size: int
    descriptions: Descriptions  # of the whole catalogue
    rarities: np.ndarray  # of the descriptions' tags
    context: Mapping[str, Column]  # [events] each
    user_keys: np.ndarray  # [users], where there is a user file
    user_file: ItemFile | None
    with_dislikes: SignedEvents | None = None  # if the log has any

    def neighbours(self, by_distance: np.ndarray, keep: int = KEPT_NEIGHBOURS) -> Neighbours:
        return Neighbours.of(self.items, self.offsets, self.wanted, self.catalogue_size, keep, by_distance)

    @cached_property
    def wide_neighbours(self) -> Neighbours:
        """The neighbours in both directions, kept because two sources need them."""
        return self.neighbours(RANGES["around"])

    @cached_property
    def likenesses(self) -> Mapping[str, np.ndarray]:
        return self.descriptions.likenesses(self.rarities)


class LaterEvents(NamedTuple):
    """What came after a version's own log. The catalogue's new items follow its old ones."""

    items: np.ndarray  # [events], the rows of those worth predicting, in time order
    moments: np.ndarray  # [events]
    boundary: Boundary  # where they end
    catalogue_size: int
    descriptions: Descriptions  # of the whole catalogue
    rarities: np.ndarray  # of their tags
    # From a table and what a pair counts for by its distance, to the table with the new pairs too.
    recount: Callable[[Neighbours, np.ndarray], Neighbours]
    user_file: ItemFile | None
    erasures: Erasures
    records: Callable[[], list[Record]]  # gives the whole catalogue's names and attributes
