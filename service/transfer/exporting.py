"""Writing a store's histories or impressions as a log."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, TextIO

from ...models.logs.impression_log import MAX_CONTEXT_COLUMNS, MAX_LABELS
from ...models.stores.store import Store
from .impression_table import ImpressionTable

_EVENT_COLUMNS = {"user": "VARCHAR", "item": "VARCHAR", "action": "VARCHAR", "timestamp": "DOUBLE"}


class ExportedImpressions(NamedTuple):
    slates: int
    rows: int
    labels: list[str]  # the columns to train on
    context: list[str]
    left_out: list[str]  # written, but training would refuse them: labels with one value, and any too many
    renamed: list[tuple[str, str]]  # a label or a context key, and its column
    others: dict[str, str]  # the flags of any values, features and queries, and of anonymous slates

    @property
    def flags(self) -> list[str]:
        """The flags with which `jagrank train` reads the export.

        Roles are spelled out, as a context key may look like a user or a time.
        """
        columns = {
            "--user-col": "user_id",
            "--item-col": "item_id",
            "--time-col": "timestamp",
            "--slate-col": "impression_id",
            "--position-col": "position",
            "--label": ",".join(self.labels),
            "--context": ",".join(self.context),
        } | self.others
        return [word for pair in columns.items() if pair[1] for word in pair]


def export_log(store: Store, out: Path | TextIO) -> int:
    """Writes a log that `jagrank train` reads with no flags. Returns the number of events."""
    from ...models.logs.writer import write_log  # loads DuckDB

    rows = ((user, *event[:3]) for user in store.users() for event in store.history(user))
    return write_log(rows, _EVENT_COLUMNS, out)


def export_impressions(
    store: Store,
    out: Path | TextIO,
    labels: Sequence[str] = (),
    context: Sequence[str] = (),
    values: Sequence[str] = (),
) -> ExportedImpressions:
    """The given labels and keys come first."""
    from ...models.logs.writer import write_log  # loads DuckDB

    with closing(ImpressionTable()) as table:
        table.fill(store.impressions(), labels, values, context)
        write_log(table.cells(), table.types(), out)
    varied = [column for action, column in table.labels.items() if 0 < table.set_rows[action] < table.rows]
    usable = varied[:MAX_LABELS], list(table.context.values())[:MAX_CONTEXT_COLUMNS]
    columns = [*table.labels.items(), *table.context.items()]
    left_out = [column for _, column in columns if column not in usable[0] + usable[1]]
    renamed = [(name, column) for name, column in columns if name != column]
    named = {"--value": table.values, "--features": table.features, "--search-col": table.search}
    others = {flag: ",".join(own.values()) for flag, own in named.items() if own}
    others |= {} if table.has_users or not table.slates else {"--user-col": "none"}
    return ExportedImpressions(table.slates, table.rows, *usable, left_out, renamed, others)
