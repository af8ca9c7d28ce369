"""How sources follow the store."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Arrays
from ..feed import Erasures, Fact
from .boundary import Boundary


class LiveCounts:
    """What a source keeps level with the store. One thread at a time may change it, and any number may read.

    Each method does nothing until a subclass has something for it to do.
    """

    def follow(self, facts: Sequence[Fact]) -> None:
        """Take in the store's next facts."""

    def erase(self, erasures: Erasures) -> None:
        """Forget all that is known of these users."""
        self.erase_features(erasures)

    def erase_features(self, erasures: Erasures) -> None:
        """Forget only what the user file says of them, which no checkpoint holds."""

    def compile(self) -> None:
        """Run the compiled code once, so that the first fact need not wait for the compiler."""

    def contents(self) -> dict[str, np.ndarray]:
        """What a checkpoint holds. No two sources may use the same name."""
        return {}

    def restore(self, contents: Arrays) -> None:
        """Go back to these contents. Raises ValueError if they are damaged."""

    def size_bytes(self) -> int:
        return 0


class Following(NamedTuple):
    counts: LiveCounts
    snapshot: Arrays  # their contents at the end of the log
    boundary: Boundary
    token: str  # tells this version's checkpoints from every other's


def together(parts: Sequence[Following]) -> Following | None:
    """All of a version's sources are at one position in the store's feed, and share a checkpoint."""
    if len(parts) < 2:
        return parts[0] if parts else None
    return Following(
        _Several(part.counts for part in parts),
        {name: array for part in parts for name, array in part.snapshot.items()},
        min((part.boundary for part in parts), key=lambda boundary: boundary.start),
        "".join(part.token for part in parts),
    )


class _Several(LiveCounts):
    def __init__(self, parts: Iterable[LiveCounts]) -> None:
        self._parts = list(parts)

    def follow(self, facts: Sequence[Fact]) -> None:
        for part in self._parts:
            part.follow(facts)

    def erase(self, erasures: Erasures) -> None:
        for part in self._parts:
            part.erase(erasures)

    def erase_features(self, erasures: Erasures) -> None:
        for part in self._parts:
            part.erase_features(erasures)

    def compile(self) -> None:
        for part in self._parts:
            part.compile()

    def contents(self) -> dict[str, np.ndarray]:
        return {name: array for part in self._parts for name, array in part.contents().items()}

    def restore(self, contents: Arrays) -> None:
        for part in self._parts:
            part.restore(contents)

    def size_bytes(self) -> int:
        return sum(part.size_bytes() for part in self._parts)
