"""`jagrank import` and `jagrank export`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from ...models.errors import InputError
from ...models.logs.options import LogOptions
from ..stores import open_store
from ..stores.store import MAX_EVENTS, Store
from ..stores.transfer import export_log, import_log
from .logs import LogPath, with_log_flags
from .serving import StoreLocation

Folder = Annotated[Path | None, Argument(metavar="[DIR]", help="The model folder whose store.db is meant.")]


@with_log_flags
def import_(log: LogPath, folder: Folder = None, store: StoreLocation = None, **log_flags: Any) -> None:
    """Load a log into the stored histories. Twice is the same as once."""
    from ...models.logs.reader import read_log

    with closing(_store(store, folder)) as histories:
        events = read_log(log, LogOptions.of(**log_flags))
        echo(events.headline(), err=True)
        added, present, over_cap = import_log(events, histories)
    echo(f"Stored {added:,} events; {present:,} were there already.")
    if over_cap:
        echo(f"Left out {over_cap:,} old events: a user keeps the newest {MAX_EVENTS:,}.")


def export(
    folder: Folder = None,
    store: StoreLocation = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default, standard output.")] = None,
) -> None:
    """Write the stored histories as a CSV log, for retraining."""
    with closing(_store(store, folder)) as histories:
        if out is None:
            count = export_log(histories, sys.stdout)
        else:
            # A store that fails halfway must not cost the last export.
            draft = out.with_name(f".{out.name}.draft")
            try:
                with draft.open("w", newline="", encoding="utf-8") as file:
                    count = export_log(histories, file)
                draft.replace(out)
            finally:
                draft.unlink(missing_ok=True)
    echo(f"Wrote {count:,} events.", err=True)


def _store(location: str | None, folder: Path | None) -> Store:
    if location is None and not (folder and folder.is_dir()):
        raise InputError("name the model folder, or a store with --store")
    return open_store(location, folder or Path())
