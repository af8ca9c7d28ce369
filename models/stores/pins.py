"""What the servers of one channel should serve: a version, or a split of the users among several.

Several model folders may share a store. So a pin lists the fingerprints of its folder's versions, and belongs
to every folder that holds one of them: that folder, and its copies.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate
from pathlib import Path

from ..errors import InputError, StoreError
from ..storage.versions import fingerprints_in, versions_in
from .store import PIN, Store

_DEFAULT_CHANNEL = "default"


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
            raise StoreError("the store's pin is damaged; set it again with `jagrank promote`") from None

    def passed_to(self, version: int) -> Pin:
        """This pin, with `version` in place of the one that has all the traffic.

        Those with a share of 0 stay loaded.
        """
        idle = {other: share for other, share in self.shares.items() if not share}
        return Pin.splitting(idle | {version: 1.0}, self.after) if idle else Pin(version)

    def text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def versions(self) -> list[int]:
        return list(self.shares) or ([] if self.version is None else [self.version])

    def version_for(self, user: str | None) -> int | None:
        """A user's version, the same on every server.

        A change of shares moves only the users that it must.
        """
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


class Pins:
    """One folder's pins in a store. The setting of each is named `pin:CHANNEL@ID`."""

    def __init__(self, store: Store, folder: Path, channel: str | None = None) -> None:
        if channel is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", channel, re.ASCII):
            raise InputError(f"--channel takes up to 64 letters, digits, dots and dashes, not {channel!r}")
        self._store, self._folder, self._channel = store, folder, channel or _DEFAULT_CHANNEL

    def read(self) -> Pin:
        return self._read(self._channel, self._store.settings())

    def read_to_choose(self) -> Pin:
        """Read the pin to choose a version.

        A folder of one version leaves nothing to guess, so it needs no store.
        """
        try:
            return self.read()
        except StoreError as error:
            if len(versions_in(self._folder)) > 1:
                advice = "without it, the pinned version is unknown, so mend that or name a version"
                raise StoreError(f"{error}; {advice}") from error
            return UNPINNED

    def set(self, pin: Pin) -> None:
        settings = self._store.settings()
        names = self._names(self._channel, settings)
        owners = {*fingerprints_in(self._folder).values()}.union(*(_owners(settings[name]) for name in names))
        text = json.dumps(asdict(pin) | {"folder": sorted(owners)})
        self._store.change_settings(dict.fromkeys(names or [f"{PIN}:{self._channel}@{pin.nonce[:8]}"], text))

    def pinned_anywhere(self) -> frozenset[int]:
        """The versions that any channel has pinned."""
        settings = self._store.settings()
        channels = {_channel_of(name) for name in settings if name.startswith(PIN)}
        return frozenset(
            version for channel in channels for version in self._read(channel, settings).versions
        )

    def mark_served(self, versions: Iterable[int]) -> None:
        prints = fingerprints_in(self._folder)
        self._store.mark_served([f"{self._channel}@{prints[n]}" for n in versions if n in prints])

    def served(self, any_channel: bool = False) -> frozenset[int]:
        """The versions that running servers answer with."""
        notes = [note.partition("@") for note in self._store.served()]
        prints = {mark for channel, _, mark in notes if any_channel or channel == self._channel}
        return frozenset(version for version, mark in fingerprints_in(self._folder).items() if mark in prints)

    def _read(self, channel: str, settings: Mapping[str, str]) -> Pin:
        if names := self._names(channel, settings):
            return Pin.read(settings[names[0]])
        # Up to store format 2, a pin named no folder. It holds for any that has its versions.
        unowned = Pin.read(settings.get(PIN if channel == _DEFAULT_CHANNEL else f"{PIN}:{channel}"))
        return unowned if all((self._folder / str(n)).is_dir() for n in unowned.versions) else UNPINNED

    def _names(self, channel: str, settings: Mapping[str, str]) -> list[str]:
        """Usually one or none; more if two copies of the folder set their first pins at once."""
        names = sorted(name for name in settings if name.startswith(f"{PIN}:{channel}@"))
        own = set(fingerprints_in(self._folder).values()) if names else set()
        return [name for name in names if own & _owners(settings[name])]


def settings_after_restore(backed_up: Mapping[str, str], present: Mapping[str, str]) -> dict[str, str]:
    """The store's own settings are the newer, so a backup only fills their gaps."""

    def is_overruled(name: str) -> bool:
        rivals = (other for other in present if "@" in other and _channel_of(other) == _channel_of(name))
        return "@" in name and any(_owners(present[other]) & _owners(backed_up[name]) for other in rivals)

    return {name: value for name, value in backed_up.items() if not is_overruled(name)} | dict(present)


def _channel_of(name: str) -> str:
    return name.partition("@")[0].partition(":")[2] or _DEFAULT_CHANNEL


def _owners(text: str) -> set[str]:
    return set(json.loads(text)["folder"])
