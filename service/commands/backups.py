"""`jagrank backup` and `jagrank restore`."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from .. import backups
from ..stores import named_store
from .serving import StoreLocation

Folder = Annotated[Path | None, Argument(metavar="[DIR]", help="The model folder whose store.db is meant.")]


def backup(
    out: Annotated[Path, Option(metavar="FILE", help="It appears whole, or not at all.")],
    folder: Folder = None,
    store: StoreLocation = None,
) -> None:
    """Copy the store to one file, while it serves. Either kind of store can restore it."""
    with closing(named_store(store, folder)) as opened:
        echo(f"Wrote {_listing(backups.back_up(opened, out))} to {out}.")


def restore(
    file: Annotated[Path, Argument(metavar="FILE", help="From `jagrank backup`.")],
    folder: Folder = None,
    store: StoreLocation = None,
) -> None:
    """Replace all that the store holds with a backup. Its servers must be stopped."""
    with closing(named_store(store, folder)) as opened:
        rows, erased = backups.restore(file, opened)
    echo(f"Restored {_listing(rows)}.")
    if erased:
        echo(f"Warning: {erased:,} users were erased after this backup was made; erase them again.", err=True)


def _listing(rows: Counter[str]) -> str:
    return f"{rows['events']:,} events, {rows['impressions']:,} impressions and {rows['labels']:,} labels"
