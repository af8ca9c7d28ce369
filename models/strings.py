"""A list of strings as two flat arrays, which compiled code can read and a file can map."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

END = 0xFF  # never occurs in UTF-8


@dataclass(frozen=True)
class Strings:
    data: np.ndarray  # UTF-8, with END after each string
    starts: np.ndarray  # [count + 1]

    def __post_init__(self) -> None:
        # Mapped arrays are read-only. If all are, each compiled function is needed for one type alone.
        self.data.setflags(write=False)
        self.starts.setflags(write=False)

    @staticmethod
    def of(texts: Iterable[str]) -> Strings:
        return Strings.in_bytes(bytearray(b"\xff").join([*map(str.encode, texts), b""]))

    @staticmethod
    def in_bytes(joined: bytes | bytearray) -> Strings:
        """Each is followed by END."""
        data = np.frombuffer(joined, np.uint8)
        return Strings(data, np.concatenate([[0], np.flatnonzero(data == END) + 1]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __add__(self, other: Strings) -> Strings:
        data = np.concatenate([self.data[: self.starts[-1]], other.data[: other.starts[-1]]])
        return Strings(data, np.concatenate([self.starts, other.starts[1:] + self.starts[-1]]))

    def check(self) -> None:
        """Compiled code trusts these arrays, so a damaged file must not get that far."""
        rising = self.starts[0] == 0 and (self.starts[1:] > self.starts[:-1]).all()
        if not rising or self.starts[-1] != len(self.data) or (self.data[self.starts[1:] - 1] != END).any():
            raise ValueError("the vocabulary's strings are damaged")

    def tolist(self) -> list[str]:
        return decode(self.data[: self.starts[-1]])


def decode(data: np.ndarray) -> list[str]:
    return data.tobytes().decode(errors="surrogateescape").split("\udcff")[:-1]
