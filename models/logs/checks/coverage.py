"""How well a file of items, or of users, joins the log."""

from collections.abc import Sequence
from typing import NamedTuple

from ..values.ids import without_zeros


class Coverage(NamedTuple):
    covered: int
    line: str
    warning: str | None
    usable: bool


def coverage(log_ids: Sequence[str], file_ids: Sequence[str], role: str, flag: str = "") -> Coverage:
    """`flag` names a file that is not the role's own."""
    file, columns = flag or f"the {role} file", f"{flag or f'--{role}s'}-columns"
    listed = set(file_ids)
    missing = [id for id in log_ids if id not in listed]
    covered, warning = len(log_ids) - len(missing), None
    line = f"The {role} file covers {covered:,} of the log's {len(log_ids):,} {role}s."
    spare = {without_zeros(id): id for id in listed.difference(log_ids)} if missing else {}
    if lost := [id for id in missing if without_zeros(id) in spare]:
        warning = (
            f"For {len(lost):,} of the log's {len(log_ids):,} ids no {role} joins, because leading zeros "
            f"differ: the log has {lost[0]!r}, and {file} has {spare[without_zeros(lost[0])]!r}. "
            "To drop the zeros from both, add --ids numbers"
        )
    elif not covered:
        warning = (
            f"{file.capitalize()} shares no id with the log: it has ids like {file_ids[0]!r}, "
            f"and the log has ids like {log_ids[0]!r}. Check --{role}-col and {columns}"
        )
    # Users who are not in the log yet may still be ranked for.
    usable = len(lost) < covered or (role == "user" and not lost)
    return Coverage(covered, line, warning, usable)
