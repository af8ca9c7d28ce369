"""A column's type, decided from all its cells: numbers, dates, booleans or text, alone or in lists."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...attributes import Scalar, Value
from ...errors import InputError
from ..columns import listing, untyped
from ..database import Database, literal
from ..source import View
from ..values.features import RANGES, is_label
from ..values.lists import split_at
from ..values.numbers import MOSTLY, Numbers, numbers_in
from ..values.times import iso_dates

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")  # with no leading zero, and exact as a float
_CODE = r"0\d+|\d{16,}"  # digits that a number would change
# As 12,54,60, which no number is. Beside it, 39,68 is no number either.
_NUMBERED_LISTS = r"""coalesce(bool_and(regexp_full_match(cell, '[\d,]+'))
    AND bool_or(regexp_full_match(cell, '\d+(,\d+)+,(\d\d?|\d{4,})')), false)"""
_TRUTHS = {"true": True, "false": False}
_ANSWERS = _TRUTHS | dict.fromkeys(("1", "yes", "y", "t"), True) | dict.fromkeys(("0", "no", "n", "f"), False)
# Words in brackets, but not records, nor a vector of measures.
_LIST = literal(r"""(?s)^(\[.*\]|[({]['"].*[)}]|\{[^:]*,[^:]*\})$""")
_NO_LIST = literal(r"""^\[?\{\s*['"][^'"]*['"]\s*:|^\[\s*"?-?\d*\.\d""")


class Typed(NamedTuple):
    kind: str
    values: Iterable[tuple[int, Value]]  # for each item that has one
    warning: str | None = None


def hidden_in(database: Database, view: View, column: str) -> Typed:
    items, cells = database.arrays(f"SELECT item, lower(cell) FROM ({_cells(view, column)})")
    if odd := sorted(set(cells) - set(_ANSWERS)):
        raise InputError(
            f"the column {column!r} hides items, so it must be true or false, not {odd[0][:40]!r}"
        )
    hidden = {item: True for item, cell in zip(items.tolist(), cells, strict=True) if _ANSWERS[cell]}
    return Typed(f"hides {len(hidden):,} items", hidden.items())


def typed_column(database: Database, view: View, column: str) -> Typed:
    """`a|b` is a list, and so are the cells of an item's several rows."""
    database.run(f"CREATE OR REPLACE TABLE cells AS {_cells(view, column)}")
    cells = "FROM cells"
    if database.values(f"SELECT {_NUMBERED_LISTS} FROM ({cells})")[0]:
        cells = f"SELECT item, replace(cell, ',', '|') AS cell FROM ({cells})"
    warning = None
    if numbers := _numbers_among(database, cells, column, view.european):
        (distinct,) = database.values(f"SELECT count(DISTINCT {numbers.sql}) FROM ({cells})")
        # A few values such as 8GB and 16GB are names.
        are_quantities = distinct > RANGES or all(map(_is_money, numbers.units))
        if are_quantities and len(numbers.units) <= 1:
            is_measure = distinct > RANGES and numbers.share >= MOSTLY
            return _as_numbers(database, cells, column, numbers.sql, is_measure)
        if are_quantities:
            warning = f"{column!r} mixes the units {listing(numbers.units[:4])}, so it is read as text"
    texts = _texts(database, cells, column)
    kind, typed = _typed(spellings := set().union(*texts.values()), column)
    odd = spellings - typed.keys()
    misfits = sorted(text for own in texts.values() for text in own if text in odd) if odd else []
    return _gathered(kind, texts, typed)._replace(warning=warning or _not_fitting(column, kind, misfits))


def _cells(view: View, column: str) -> str:
    return f"SELECT item, {view.cell(column)} AS cell FROM facts WHERE cell NOTNULL ORDER BY rowid"


def _numbers_among(database: Database, cells: str, column: str, european: bool) -> Numbers | None:
    """How to read a column that mostly has one number to a cell. None for labels, codes, lists and text."""
    numeric = r"count(*) FILTER (regexp_matches(cell, '^\D{0,5}\pN')) > count(*) / 2"
    coded = f"bool_or(regexp_full_match(cell, '{_CODE}'))"
    if (
        is_label(untyped(column))
        or not database.values(f"SELECT {numeric} AND NOT {coded} FROM ({cells})")[0]
    ):
        return None
    numbers = numbers_in(database, cells, column, european=european)
    if numbers.share <= 0.5 or database.values(f"SELECT bool_or(cell LIKE '%|%') FROM ({cells})")[0]:
        return None
    return numbers


def _is_money(unit: str) -> bool:
    return any(unicodedata.category(x) == "Sc" for x in unit) or bool(
        re.fullmatch(r"[A-Z]{3}|kr\.?|zł", unit)
    )


def _as_numbers(database: Database, cells: str, column: str, sql: str, is_measure: bool) -> Typed:
    """A measure has one number for each item. A few numbers, such as sizes, may have several and text too."""
    fits = f"coalesce(isfinite({sql}), false)"
    misfits = database.values(f"SELECT cell FROM ({cells}) WHERE NOT {fits}")
    warning = _not_fitting(column, "numbers", misfits)
    if is_measure:
        items, numbers = database.arrays(f"SELECT item, {sql} FROM ({cells}) WHERE {fits}")
        items, firsts = np.unique(items, return_index=True)
        values = zip(items.tolist(), map(_whole_if_so, numbers[firsts].tolist()), strict=True)
        return Typed("numbers", values, warning)
    spelled = database.run(f"SELECT DISTINCT cell, {sql} FROM ({cells}) WHERE {fits}").fetchall()
    typed = {text: _whole_if_so(number) for text, number in spelled}
    return _gathered("numbers", _texts(database, cells, column), typed)._replace(warning=warning)


def _texts(database: Database, cells: str, column: str) -> dict[int, dict[str, None]]:
    listed = f"regexp_matches(cell, {_LIST}) AND NOT regexp_matches(cell, {_NO_LIST})"
    joined = f"if({listed}, array_to_string({split_at('cell', ',')}, '|'), cell)"
    joined = "replace(cell, ' ', '|')" if column.endswith(":token_seq") else joined
    items, found = database.arrays(f"SELECT item, {joined} FROM ({cells})")
    texts: dict[int, dict[str, None]] = {}
    for item, text in zip(items.tolist(), found, strict=True):
        for part in filter(None, map(str.strip, (text or "").split("|"))):
            texts.setdefault(item, {})[part] = None
    return texts


def _typed(texts: set[str], column: str) -> tuple[str, Mapping[str, Scalar]]:
    """The type of the parts of lists and of other texts, and the value of each text that fits it."""
    if not texts:
        return "empty", {}
    if all(map(_NUMBER.fullmatch, texts)):
        return "numbers", {text: _whole_if_so(float(text)) for text in texts}
    if all(text.lower() in _TRUTHS for text in texts):
        return "true or false", {text: _TRUTHS[text.lower()] for text in texts}
    if dates := iso_dates(texts, column):
        return "dates", dates
    return "text", {text: text for text in texts}


def _gathered(kind: str, texts: Mapping[int, Collection[str]], typed: Mapping[str, Scalar]) -> Typed:
    if max(map(len, texts.values()), default=0) > 1:
        return Typed(
            f"lists of {kind}", ((item, [typed.get(x, x) for x in own]) for item, own in texts.items())
        )
    return Typed(kind, ((item, typed.get(text, text)) for item, (text,) in texts.items()))


def _not_fitting(column: str, kind: str, misfits: list[str]) -> str | None:
    if not misfits:
        return None
    examples = listing(list(dict.fromkeys(misfits))[:3])
    return f"{column!r} holds {kind}, but {len(misfits):,} of its cells do not, such as {examples}"


def _whole_if_so(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
