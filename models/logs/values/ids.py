"""Which cells hold no id, and which ids are the same."""

import re

from ...errors import InputError
from ...events import MAX_ID_BYTES
from ..database import literal

MISSING = ("", "NA", "NULL", "\\N")
# What languages and trackers write for a missing value. As a feature or an action, "None" may be meant.
NO_ID = (
    *MISSING, "None", "none", "NONE", "null", "Null", "(null)", "nan", "NaN", "NAN", "<NA>",
    "N/A", "n/a", "#N/A", "undefined", "(not set)", "(none)",
)  # fmt: skip
ROUNDED = r"\d[.,]\d+E\+\d+"
WHOLE_FLOAT = r"(-?\d+)\.0+"


def present(cell: str, missing: tuple[str, ...] = MISSING) -> str:
    """SQL for a cell without its outer spaces, NULL where it is missing."""
    return f"CASE WHEN trim({cell}) NOT IN ({', '.join(map(literal, missing))}) THEN trim({cell}) END"


def words_for_no_id(style: str | None) -> tuple[str, ...]:
    return ("",) if style == "text" else NO_ID


def without_zeros(id: str) -> str:
    return id.lstrip("0") or "0" if id.isdecimal() else id


def tidy_ids(ids: list[str], style: str | None) -> list[str]:
    """One spelling for each of a column's distinct ids. `style` is the value of --ids."""
    if long := next(
        (id for id in ids if 4 * len(id) > MAX_ID_BYTES and len(id.encode()) > MAX_ID_BYTES), None
    ):
        raise InputError(f"the id {long[:60]!r} is longer than {MAX_ID_BYTES} bytes")
    if style == "text":
        return ids
    pointed = [id for id in ids if "." in id or "," in id]
    if rounded := next(filter(re.compile(ROUNDED).fullmatch, pointed), None):
        advice = "export ids as text, or add --ids text if it is meant"
        raise InputError(f"the id {rounded!r} was rounded by a spreadsheet; {advice}")
    # Beside 1.1, the id 1.0 is no float but a version or a section.
    if not any(map(re.compile(r"\d+\.\d*[1-9]\d*").fullmatch, pointed)):
        whole = {found[0]: found[1] for found in map(re.compile(WHOLE_FLOAT).fullmatch, pointed) if found}
        ids = [whole.get(id, id) for id in ids] if whole else ids
    return list(map(without_zeros, ids)) if style == "numbers" else ids
