"""What the servers of one channel should serve: a version, or a split of the users among several."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate

from ..errors import Unavailable


@dataclass(frozen=True)
class Pin:
    version: int | None = None  # None for the newest. In a split, the one with the largest share
    shares: Mapping[int, float] = field(default_factory=dict)  # empty but in a split
    after: float | None = None  # the time of the newest impression that came before the split
    # Tells other servers of a new order even when it names the same version.
    nonce: str = field(default_factory=lambda: uuid.uuid4().hex)

    @staticmethod
    def splitting(shares: Mapping[int, float], after: float | None) -> Pin:
        shares = dict(sorted(shares.items()))
        return Pin(max(shares, key=shares.__getitem__), shares, after)

    @staticmethod
    def read(text: str | None) -> Pin:
        if text is None:
            return UNPINNED
        try:
            fields = json.loads(text)
            shares = {int(version): float(share) for version, share in fields.get("shares", {}).items()}
            return Pin(fields["version"], shares, fields.get("after"), fields.get("nonce", ""))
        except (ValueError, TypeError, KeyError, AttributeError):
            raise Unavailable("the store's pin is damaged; set it again with `jagrank promote`") from None

    def text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def versions(self) -> list[int]:
        return list(self.shares) or ([] if self.version is None else [self.version])

    def version_for(self, user: str | None) -> int | None:
        """The same on every server. A change of shares moves only the users that it must."""
        if user is None or not self.shares:
            return self.version
        salt, ends = self._layout
        place = int.from_bytes(blake2b(salt + user.encode(), digest_size=6).digest()) / 2**48 * ends[-1]
        return next(version for version, end in zip(self.shares, ends, strict=True) if place < end)

    @cached_property
    def _layout(self) -> tuple[bytes, list[float]]:
        """Other versions deal the users anew, so that the same few do not meet every experiment."""
        return str(list(self.shares)).encode(), list(accumulate(self.shares.values()))


UNPINNED = Pin(nonce="")
