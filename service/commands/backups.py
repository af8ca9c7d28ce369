"""`jagrank backup` and `jagrank restore`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from ...models.disk import refuse_overwriting
from ...models.errors import InputError
from ...models.stores import own_files
from ...models.stores.finding import find_location
from .. import backups
from .stores import AllowLossyStore, StoreFolder, StoreLocation, store_of


def backup(
    out: Annotated[Path, Option(metavar="FILE", help="It appears whole, or not at all.")],
    folder: StoreFolder = None,
    store: StoreLocation = None,
) -> None:
    """Copy the store to one file, while it serves. Either kind of store can restore it."""
    with store_of(store, folder) as opened:
        refuse_overwriting(out, own_files(opened))
        echo(f"Wrote {_listing(backups.back_up(opened, out))} to {out}.")


def restore(
    file: Annotated[Path, Argument(metavar="FILE", help="From `jagrank backup`.")],
    folder: StoreFolder = None,
    store: StoreLocation = None,
    allow_lossy_store: AllowLossyStore = False,
) -> None:
    """Replace what the store holds with a backup. Its erasures and pins stay. Stop its servers first."""
    if folder and store is None:
        folder.mkdir(parents=True, exist_ok=True)
        if served_with := find_location(None, folder):
            raise InputError(
                f"{folder} was last served with {served_with}; name the store to replace with --store"
            )
    with store_of(store, folder, require_durable=not allow_lossy_store) as opened:
        rows, erased, unreadable = backups.restore(file, opened)
    echo(f"Restored {_listing(rows)}.")
    if erased:
        echo(f"{erased:,} users were erased after this backup was made, and they stay erased.")
    if unreadable:
        echo(f"Warning: {unreadable}; so repeat any erasure or promotion that followed the backup.", err=True)


def _listing(rows: Counter[str]) -> str:
    return f"{rows['events']:,} events, {rows['impressions']:,} impressions and {rows['labels']:,} labels"
