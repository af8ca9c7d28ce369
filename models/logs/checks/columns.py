"""Columns that say more than the flags let them: labels, ratings, actions, an order, another user id."""

import re
import shlex
from collections.abc import Collection, Sequence

from ...events import spell_action
from ..columns import BINARY, LIKELY_NAMES, RARER_NAMES, RATING_NAME, plain
from ..rows import Rows

_MOST_GRADES = 21
_GOOD_FROM = 0.7  # of the scale: 4 of 5 stars, or 7 of 10


def check_columns(rows: Rows, actions: Sequence[str] = (), tied: bool = False) -> None:
    """`tied` is whether row order decides the order of some user's events."""
    warnings, roles = rows.warnings, rows.roles
    if rows.skipped:
        other = next((name for name in rows.unused if plain(name) in RARER_NAMES["user"]), None)
        warnings["skipped"] = f"{rows.skipped:,} rows have no user or no item, and are skipped. " + (
            f"If {other!r} has every row's user, add --user-col {shlex.quote(other)}"
            if other
            else "If words such as None or NA are ids, add --ids text"
        )
    if rows.options.impressions:
        return
    for spare, column in rows.spares.items():
        found = rows.database.values(f"SELECT DISTINCT {spare} FROM events WHERE {spare} NOTNULL LIMIT 100")
        _check_outcome(rows, column, {spell_action(value) for value in found})
    column = roles["action"]
    if (
        column
        and (RATING_NAME.search(plain(column)) or set(actions) == {"0", "1"})
        and (good := _good(actions))
    ):
        warnings["ratings"] = (
            f"Every {column!r} counts as a like, even {min(actions, key=float)}. "
            f"To learn from good ratings only, train with --target-actions {good}"
        )
    for role, flag, wanted in ("action", "--action-col", True), ("tie", "--order-col", tied):
        likely = [
            name for name, sample in rows.unused.items() if sample and plain(name) in LIKELY_NAMES[role]
        ]
        declined = rows.options.action_col if role == "action" else rows.options.order_col
        if wanted and likely and not roles[role] and not declined:
            meaning = "says what each event was" if role == "action" else "gives the order of events"
            warnings[role] = (
                f"{likely[0]!r} is not used. If it {meaning}, add {flag} {shlex.quote(likely[0])}"
            )


def _check_outcome(rows: Rows, column: str, values: set[str]) -> None:
    name, warnings = shlex.quote(column), rows.warnings
    if len(values) == 2 and all(map(BINARY.fullmatch, values)):
        advice = f"add --label {name}"
        if not rows.roles["time"]:
            advice = f"train with --action-col {name} --target-actions {max(values)}, as --label needs times"
        warnings.setdefault(
            "label",
            f"{column!r} holds {' and '.join(sorted(values))} but is not used, so every row counts as liked. "
            f"If it says what came of showing the item, {advice}",
        )
    elif RATING_NAME.search(plain(column)) and not rows.roles["action"] and (good := _good(values)):
        warnings["ratings"] = (
            f"{column!r} is not used, so every row counts as liked. "
            f"To learn from good ratings only, train with --action-col {name} --target-actions {good}"
        )


def _good(grades: Collection[str]) -> str | None:
    """The upper part of a scale, as a value for --target-actions."""
    if not 2 <= len(grades) <= _MOST_GRADES or not all(re.fullmatch(r"-?\d+(\.\d+)?", one) for one in grades):
        return None
    ordered = sorted(grades, key=float)
    good = [
        grade for grade in ordered if float(grade) >= _GOOD_FROM * float(ordered[-1]) and float(grade) > 0
    ]
    return ",".join(good) if len(good) < len(grades) else None
