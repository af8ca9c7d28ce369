"""A column of numbers, however it is spelled: 1,234.5 or 1.234,5, with a currency or a short unit."""

from typing import NamedTuple

from ...errors import InputError
from ..database import Database, literal

_UNIT = r"\p{Sc}|[A-Z]{1,3}\p{Sc}|[A-Z]{3}\pZ|kr\.?\pZ"  # before the digits; after them, any short word
_SHAPE = literal(
    rf"^(-?)({_UNIT})?\pZ?([-+]?[\d.,][\d\pZ.,'\x{{2019}}]*?(?:[eE][-+]?\d+)?)\pZ?([^\d\pZ,]{{1,4}})?$"
)
_PLAIN = r"-?(\d+(\.(\d{1,2}|\d{4,}))?|0\.\d+|\d\.\d+e[-+]\d+)"  # which can be read in one way only
_SIGNS = "0123456789.,-"
_NARROW = f"translate(cell, '{''.join(chr(ord(x) + 0xFEE0) for x in _SIGNS)}', '{_SIGNS}')"  # from full width
MOSTLY = 0.9  # of a column's cells, from which the rest count as mistakes


class Numbers(NamedTuple):
    sql: str  # the number in `cell`, or NULL if it holds none
    share: float  # of the filled cells, those that hold one
    units: list[str]  # the currencies and units that they name


def numbers_in(database: Database, cells: str, column: str, *, european: bool = False) -> Numbers:
    """`cells` is a query with the column `cell`. The decimal mark is the one that more of them need."""
    plain = rf"SELECT count(cell), count(*) FILTER (regexp_full_match(cell, '{_PLAIN}')) FROM ({cells})"
    if len(set(database.run(plain).fetchone() or ())) == 1:  # the usual case, and far quicker
        return Numbers("cell::DOUBLE", 1.0, [])
    digits = rf"regexp_replace(regexp_replace({_NARROW}, {_SHAPE}, '\1\3'), '[\pZ''\x{{2019}}]', '', 'g')"
    unit = rf"trim(regexp_replace({_NARROW}, {_SHAPE}, '\2\4'))"
    point, comma = _read(digits, ".", ","), _read(digits, ",", ".")
    found = database.run(rf"""
        SELECT count(*), count(point), count(comma), count(coalesce(point, comma)),
            min(cell) FILTER (point NOTNULL AND comma ISNULL),
            min(cell) FILTER (comma NOTNULL AND point ISNULL),
            min(cell) FILTER (point != comma), count(*) FILTER (point = comma AND point != 0),
            count(*) FILTER (point != comma AND regexp_matches(cell, '\.\d\d0\D*$')),
            list(DISTINCT unit ORDER BY unit) FILTER (unit != '' AND coalesce(point, comma) NOTNULL)
        FROM (SELECT cell, {point} AS point, {comma} AS comma, {unit} AS unit
            FROM ({cells}) WHERE cell NOTNULL)
    """).fetchone()
    assert found
    filled, points, commas, either, with_point, with_comma, twofold, whole, padded, units = found
    if 2 * either > filled:
        if with_point and with_comma and max(points, commas) < MOSTLY * either:
            raise InputError(
                f"the column {column!r} has both {with_point!r} and {with_comma!r}, so nothing tells "
                "its decimal mark; write all its numbers with one"
            )
        # What writes 45 does not write two point three as 2.300.
        if twofold and not (with_point or with_comma) and (european or (whole and padded)):
            raise InputError(
                f"in the column {column!r}, the mark in {twofold!r} could be for thousands or for decimals; "
                "save the numbers with no mark for thousands, and with other than three decimals"
            )
    return Numbers(comma if commas > points else point, max(points, commas) / max(filled, 1), units or [])


def _read(digits: str, decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}"
    pattern = literal(rf"[-+]?({grouped}|\d*)([{decimal}]\d*)?([eE][-+]?\d+)?")
    bare = f"replace(replace({digits}, '{thousands}', ''), ',', '.')"
    return f"if(regexp_full_match({digits}, {pattern}), try_cast({bare} AS DOUBLE), NULL)"
