"""What a source of signals is. The head turns the signals of a version's sources into a score."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from ..arrays import Arrays
from ..attributes import Value
from ..catalogue.describer import Descriptions
from ..catalogue.selection import Selection
from ..catalogue.text import Text
from ..catalogue.vocabulary import Vocabulary
from ..requests.items import Record
from ..strings import Strings
from .context import ContextColumn
from .counters.visitor import Surprises, Visitor
from .events import LaterEvents, PastEvents
from .following import Following
from .retriever import Retriever

# The row that sources get for an id that the catalogue lacks. Like a new item's, it is past their tables.
UNLISTED = 2**31 - 1


class Request(Protocol):
    """What a source may read of a request, beside its history and candidates."""

    @property
    def user(self) -> int: ...
    @property
    def context(self) -> Mapping[str, str]: ...
    @property
    def dislikes(self) -> np.ndarray: ...
    @property
    def attributes(self) -> Mapping[str, Value]: ...
    @property
    def search(self) -> str | None: ...
    @property
    def features(self) -> np.ndarray | None: ...
    @property
    def visitor(self) -> Visitor | None: ...
    @property
    def surprises(self) -> Surprises | None: ...
    @property
    def ids(self) -> Strings | None: ...
    @property
    def candidates(self) -> np.ndarray | None: ...


class Candidates(NamedTuple):
    """A batch of B requests, whose histories and candidates are laid end to end as catalogue rows."""

    histories: np.ndarray  # [L], oldest first; a history may be empty
    history_offsets: np.ndarray  # [B + 1]
    rows: np.ndarray  # [C]
    offsets: np.ndarray  # [B + 1]
    network: np.ndarray  # [C, 2 + actions]: the dot product, the term, and each action's probability
    retriever: Retriever
    requests: Sequence[Request]

    @property
    def jagged(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.histories, self.history_offsets, self.rows, self.offsets


class Saved(NamedTuple):
    """A source as a version's files hold it."""

    fields: Mapping[str, Any]  # JSON
    arrays: Arrays


class Serving(NamedTuple):
    """The version in which a source starts to serve."""

    vocabulary: Vocabulary
    retriever: Retriever
    is_wanted: Callable[[str | None], bool]  # whether it ranks by events with this action
    action_number: Callable[[str | None], int]
    text: Text | None = None


@dataclass(frozen=True)
class Source:
    """A few named numbers for each request and candidate. A subclass needs `signals` and `read`.

    By default, the fields of its dataclass are what a version saves.
    """

    reads_surprises: ClassVar[bool] = False  # a request has them only if some source does

    @property
    def signals(self) -> Sequence[str]:
        """The names of its signals."""
        raise NotImplementedError

    def read(self, out: np.ndarray, column: int, batch: Candidates) -> None:
        """Write its signals to `out` [C, all signals], from `column` on. They start at zero."""
        raise NotImplementedError

    @property
    def context(self) -> Sequence[ContextColumn]:
        """The columns of a request's context that it reads."""
        return ()

    @classmethod
    def fit(cls, name: str, events: PastEvents) -> Self | None:
        """The source for a head to try, or None if these events cannot give it."""
        return None

    def continued(self, name: str, events: LaterEvents) -> Self:
        """The source for a retrained version."""
        return self

    def save(self) -> Saved:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return Saved({name: value for name, value in vars(self).items() if name not in arrays}, arrays)

    @classmethod
    def load(cls, saved: Saved, vocabulary: Vocabulary) -> Self:
        """Raises ValueError if it is damaged. Check whatever compiled code would trust."""
        return cls(**saved.fields, **saved.arrays)

    def opened(self, version: Serving) -> Self:
        """The source for one ranker. One that follows the store gives a copy with counts of its own."""
        return self

    @property
    def following(self) -> Following | None:
        """What an opened source counts from the store."""
        return None

    def with_new_items(self, name: str, rows: np.ndarray, items: Descriptions, rarities: np.ndarray) -> Self:
        """The source once these rows have been stored after training, or described anew."""
        return self

    def with_records(self, rows: np.ndarray, records: Sequence[Record]) -> Self:
        """The source once these rows have these names and attributes, whether they are new or not."""
        return self

    def retrieval_scores(self, request: Request, rows: np.ndarray | None) -> np.ndarray | None:
        """What it adds to the retriever's scores of these rows; with None, of the catalogue's first rows."""
        return None

    @property
    def personal_signals(self) -> Sequence[str]:
        """Those of the user that `retrieval_scores` sums, by the field `retrieval_weights`."""
        return ()

    def overlooked(self) -> np.ndarray | None:
        """Rows that do well now, which an index from training may miss."""
        return None

    def proposals(self, selection: Selection, count: int) -> Strings | None:
        """Up to `count` ids for a shortlist, whatever the retriever makes of them."""
        return None


class Sources:
    """A version's sources, in the order in which its head reads them."""

    def __init__(self, by_name: Mapping[str, Source]) -> None:
        self.by_name, self.width = dict(by_name), 0
        self.columns: dict[str, slice] = {}
        for name, source in by_name.items():
            self.columns[name] = slice(self.width, self.width + len(source.signals))
            self.width = self.columns[name].stop
        self._readers = [(source.read, self.columns[name].start) for name, source in by_name.items()]

    def __contains__(self, name: str) -> bool:
        return name in self.by_name

    def read(self, batch: Candidates) -> np.ndarray:
        """The signals [C, width]."""
        signals = np.zeros((len(batch.rows), self.width), np.float32)
        for read, column in self._readers:
            read(signals, column, batch)
        return signals

    def changed(self, change: Callable[[str, Source], Source]) -> Sources:
        return Sources({name: change(name, source) for name, source in self.by_name.items()})

    def retrieval_scores(self, request: Request, rows: np.ndarray | None) -> list[np.ndarray]:
        found = (source.retrieval_scores(request, rows) for source in self.by_name.values())
        return [scores for scores in found if scores is not None]
