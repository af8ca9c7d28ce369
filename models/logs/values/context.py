"""A column of context: what is known of a request before it is ranked."""

from collections import Counter

import numpy as np

from ...events import context_value
from ..event_log import Column


def as_context(spellings: list[str], codes: np.ndarray, counted: np.ndarray) -> Column:
    """A context column, from each row's index into the spellings.

    The rows `counted` decide the order of its values.
    """
    # NaN is missing in a table, so it is in the text file that the table was saved as.
    values = ["" if spelling.lower() == "nan" else context_value(spelling) for spelling in spellings]
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(codes[counted], minlength=len(values)).tolist(), strict=True):
        counts[value] += count
    ranked = sorted(filter(None, counts), key=lambda value: (-counts[value], value))
    numbers = {value: number for number, value in enumerate(ranked)}
    codes = np.array([numbers.get(value, -1) for value in values], np.int32)[codes]
    return Column([value for value in ranked if counts[value]], codes)
