"""When attribute values are equal, or ordered. Item files, stored items and filters must agree on it."""

import math
import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import blake2b

MAX_ATTRIBUTES = 128  # distinct names in a catalogue
HIDDEN_COLUMN = "hidden"  # the column of an item file that keeps items out of every ranking
Scalar = str | float | bool
Value = Scalar | list[Scalar]
# An attribute, with a value's `tag_text` or the top of a range of numbers. Or WORD, with a word of a name.
Tag = tuple[str | None, str | float]
WORD = None
_ACCENTS = re.compile("[\u0300-\u036f]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def spelling(value: Scalar) -> str:
    """5, 5.0 and "5" are one value, and so are true and "true". Other text is compared as it is."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    return str(value).lower() if isinstance(value, int) else repr(value + 0.0).removesuffix(".0")


@lru_cache(1 << 14, typed=True)
def key_and_number(value: Scalar) -> tuple[int, float]:
    """A hash of its spelling; and its place in an order: NaN unless it is a number or an ISO date."""
    text, number = spelling(value), math.nan
    with suppress(ValueError):
        if _DATE.match(text):
            moment = datetime.fromisoformat(text)
            number = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        elif math.isfinite(float(text)):
            number = float(text)
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "big", signed=True), number


def tag_text(value: Scalar) -> str:
    """A value as the model's tag, in which case does not count."""
    return spelling(value).lower()


def scalars(value: Value | None) -> list[Scalar]:
    return value if isinstance(value, list) else [] if value is None else [value]


def folded(text: str) -> str:
    """The text without case and accents, so that `leon` is `Léon`."""
    return (
        text.lower() if text.isascii() else _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    )
