"""Lists in a cell, as JSON, Python, NumPy, DuckDB and Postgres spell them, or with bare separators."""

import re
from collections.abc import Sequence

from ..database import Database, literal

_SEPARATORS = ("|", ",", ";", r"\s\pZ")  # the surest first
_QUOTED = literal(r"""^(['"]|[\[({].*['"])""")
_TOKEN = literal(r"""'[^']*'|"(?:[^"\\]|\\.)*"|[^\s|,;\[\]]+""")
_BROKEN = literal(r"^\[\s*[\[({]|^\[[^\]]*$|\s\.\.\.\s")  # nested, cut off, or shortened by NumPy
_BRACKETS = literal(r"(?s)^[\[({]\s*(.*?)\s*[\])}]$")


def is_broken(cell: str) -> str:
    """SQL for whether a cell is anything but a whole, flat list."""
    return f"coalesce(NOT {_is_json(cell)} AND regexp_matches({cell}, {_BROKEN}), false)"


def split_at(cell: str, separators: str) -> str:
    """SQL for a cell as a list of text. `separators` is the inside of a character class."""
    unquoted = """CASE WHEN x LIKE '"%"' AND json_valid(x) THEN x ->> '$'
        WHEN x LIKE '"%"' OR x LIKE '''%''' THEN x[2:-2] ELSE x END"""
    between = literal(rf"\s*[{separators}]\s*")
    return f"""CASE WHEN {_is_json(cell)} THEN from_json({cell}, '["VARCHAR"]')
        WHEN regexp_matches({cell}, {_QUOTED})
            THEN list_transform(regexp_extract_all({_inside(cell)}, {_TOKEN}), lambda x: {unquoted})
        ELSE regexp_split_to_array({_inside(cell)}, {between}) END"""


def are_bracketed(sample: Sequence[str]) -> bool:
    return 2 * sum(value[0] + value[-1] == "[]" for value in sample) > len(sample)


def bare_separator(sample: Sequence[str]) -> str | None:
    """What most of these cells hold, if they could be lists."""
    return next((sep for sep in "|,; " if 2 * sum(sep in value for value in sample) > len(sample)), None)


def are_codes(sample: Sequence[str], separator: str) -> bool:
    """Whether the parts are like ids, and not like the words of titles."""
    parts = (part for value in sample for part in value.split(separator) if part.strip())
    return separator == "|" or all(re.search(r"\d", part) for part in parts)


def _is_json(cell: str) -> str:
    return f"""({cell} LIKE '["%' AND json_valid({cell}))"""


def _inside(cell: str) -> str:
    return rf"regexp_replace({cell}, {_BRACKETS}, '\1')"


def separators_in(database: Database, cell: str, table: str) -> str:
    """All but those that are part of ids, as the space is in `red hat|blue hat`."""
    letter, kept = f"[^{''.join(_SEPARATORS)}]", _SEPARATORS[0]
    for separator in _SEPARATORS[1:]:
        (within_ids,) = database.values(rf"""
            SELECT count(*) > 0 FROM {table} WHERE NOT regexp_matches({cell}, {_QUOTED})
            AND regexp_matches({cell}, '[{kept}]')
            AND regexp_matches({_inside(cell)}, '{letter}\s*[{separator}]\s*{letter}')
        """)
        kept += "" if within_ids else separator
    return kept
