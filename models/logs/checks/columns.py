"""Columns that say more than the flags let them: labels, ratings, actions, an order, another user id."""

import shlex
from collections.abc import Sequence

from ...events import spell_action
from ...signs import low_ratings, ratings_among, says_shown
from ..columns import BINARY, LIKELY_NAMES, RARER_NAMES, SHOWN_NAMES, names_an_outcome, plain
from ..rows import Rows
from ..values.lists import are_bracketed, bare_separator

_MOST_GRADES = 21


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
    for column, sample in rows.unused.items():
        if plain(column) in SHOWN_NAMES and (are_bracketed(sample) or bare_separator(sample)):
            warnings["slates"] = (
                f"{column!r} holds lists but is not used. If they are what was shown, "
                f"add --shown-col {shlex.quote(column)}"
            )
    for spare, column in rows.spares.items():
        found = rows.database.values(f"SELECT DISTINCT {spare} FROM events WHERE {spare} NOTNULL LIMIT 100")
        _check_outcome(rows, column, {spell_action(value) for value in found})
    if shown := next(filter(says_shown, actions), None):
        rows.warnings["shown"] = (
            f"The action {shown!r} seems to say that an item was shown, and not that it was chosen. If so, "
            f"add --shown-action {shlex.quote(shown)}. If not, name the wanted ones with --target-actions"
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
    """Were it a label or a grade, what was passed over would be learned as liked."""
    options, name = rows.options, shlex.quote(column)
    declined = options.dislikes is not None or (options.action_col or "").lower() == "none"
    if declined or (rows.roles["action"] and not names_an_outcome(column)):
        return
    otherwise = "If every row is something that its user chose, add --dislikes none"
    if len(values) == 2 and all(map(BINARY.fullmatch, values)):
        as_label = (
            f"--label {name}" if rows.roles["time"] else f"--action-col {name} --dislikes {min(values)}"
        )
        rows.doubts.append(
            f"{column!r} holds {' and '.join(sorted(values))} but is not used. "
            f"If it says what came of showing the item, add {as_label}. {otherwise}"
        )
    elif (
        names_an_outcome(column)
        and len(ratings_among(values)) == len(values) <= _MOST_GRADES
        and low_ratings(values)
    ):
        rows.doubts.append(
            f"{column!r} holds grades but is not used. If they are users' ratings, add --action-col {name}. "
            f"If they say what came of showing the item, add --value {name}. {otherwise}"
        )
