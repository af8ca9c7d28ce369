"""The columns of an impression log that hold amounts, request features and the query."""

import numpy as np

from ...errors import InputError
from ...events import MAX_AMOUNT, MAX_SEARCH_BYTES
from ..event_log import Column
from ..rows import Rows
from ..values.context import as_context
from ..values.features import is_label
from ..values.numbers import numbers_in

_NUMERIC_SHARE = 0.5  # of a feature's cells, from which the others are mistakes
_NO_NUMBER = "'nan', 'none', 'null', 'n/a', '#n/a', '<na>'"


def amounts_in(rows: Rows, role: str) -> np.ndarray:
    """Each row's amount. An empty cell is 0, and so is a refund."""
    numbers, unread = _numbers(rows, role)
    if (wrong := unread | (np.abs(numbers) > MAX_AMOUNT)).any():
        raise _mistake(rows, role, wrong, f"an amount of at most {MAX_AMOUNT:,.0f}")
    if refunds := int((numbers < 0).sum()):
        rows.warnings[f"refunds in {role}"] = (
            f"{refunds:,} amounts of {rows.roles[role]!r} are negative. They are refunds, and count as 0"
        )
    return np.nan_to_num(numbers).clip(0)


def feature_in(rows: Rows, role: str, shown: np.ndarray) -> np.ndarray | Column:
    """For these events: numbers with NaN where one is missing, or categories."""
    numbers, unread = _numbers(rows, role)
    read = ~np.isnan(numbers[shown])
    if is_label(rows.roles[role] or "") or read.sum() < _NUMERIC_SHARE * (read | unread[shown]).sum():
        values, codes = as_context(*rows.number(role), shown)
        return Column(values, codes[shown])
    wrong = np.zeros(rows.count, bool)
    wrong[shown] = unread[shown] | np.isinf(numbers[shown])
    if wrong.any():
        raise _mistake(rows, role, wrong, "a finite number like the column's others, or empty")
    return numbers[shown]


def searches_in(rows: Rows) -> Column:
    """Each row's query."""
    texts, codes = rows.number("search")
    if (long := np.array([len(text.encode()) > MAX_SEARCH_BYTES for text in texts])[codes]).any():
        raise _mistake(rows, "search", long, f"a query of at most {MAX_SEARCH_BYTES:,} bytes")
    missing = int(texts[0] == "")
    return Column(texts[missing:], codes - missing)


def _numbers(rows: Rows, role: str) -> tuple[np.ndarray, np.ndarray]:
    """NaN where there is none, and whether the cell holds something else."""
    cells = f"SELECT {role} AS cell FROM events"
    found = numbers_in(rows.database, cells, rows.roles[role] or role, european=rows.european)
    number = f"coalesce({found.sql}, if(cell ILIKE '%inf%', try_cast(cell AS DOUBLE), NULL))"
    is_text = f"coalesce({number} ISNULL AND lower(cell) NOT IN ({_NO_NUMBER}), false)"
    numbers, unread = rows.database.arrays(f"SELECT coalesce({number}, 'nan'), {is_text} FROM ({cells})")
    return numbers, unread


def _mistake(rows: Rows, role: str, wrong: np.ndarray, wanted: str) -> InputError:
    event = int(wrong.argmax())
    return InputError(
        f"{rows.place(event)}: {rows.roles[role]!r} is {rows.quote(role, event)}, and must be {wanted}; "
        "mend it, or convert it with --query"
    )
