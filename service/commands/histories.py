"""`jagrank import` and `jagrank export`."""

import json
import shlex
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from ...models.errors import InputError, RequestError
from ...models.logs.event_log import EventLog
from ...models.logs.options import LogOptions, TextOptions
from ...models.requests.items import ITEM, edited, edits_of, require_few_attributes
from ..options import ServeOptions, seconds_to_keep
from ..stores import open_store
from ..stores.store import MAX_EVENTS, Store, require_room
from ..stores.transfer import export_impressions, export_log, import_impressions, import_log
from .logs import with_log_flags
from .serving import KeepImpressions, StoreLocation

_ITEMS_PER_CALL = 2_000
Folder = Annotated[Path | None, Argument(metavar="[DIR]", help="The model folder whose store.db is meant.")]


@with_log_flags
def import_(
    log: Annotated[
        str | None, Argument(metavar="[LOG]", help="A log. With --items, it may be left out.")
    ] = None,
    folder: Folder = None,
    items: Annotated[Path | None, Option(help="A file of item ids, with names and attributes.")] = None,
    store: StoreLocation = None,
    keep_impressions: KeepImpressions = ServeOptions.keep_impressions,
    **log_flags: Any,
) -> None:
    """Load a log of events or of impressions, or items, into the store. Twice is the same as once."""
    from ...models.logs.reader import read_log

    keep_seconds = seconds_to_keep(keep_impressions)
    if (
        items
        and log
        and not folder
        and Path(log).is_dir()
        and (not store or any(Path(log).glob("*/settings.json")))
    ):
        log, folder = None, Path(log)
    if not (log or items):
        raise InputError("name a log, or a file of items with --items")
    with closing(_store(store, folder)) as histories:
        if items:
            echo(f"Stored {_import_items(items, log_flags, histories):,} items.")
        if not log:
            return
        # A crawler's history harms nobody else's, and which ratings are good matters only to training.
        found = read_log(log, LogOptions.of(**log_flags | {"crawlers": "keep"}))
        warnings = (f"Warning: {text}" for kind, text in found.warnings.items() if kind != "ratings")
        echo("\n".join([found.headline(), *warnings]), err=True)
        if isinstance(found, EventLog):
            added, present, over_cap = import_log(found, histories)
            echo(f"Stored {added:,} events; {present:,} were there already.")
            if over_cap:
                echo(f"Left out {over_cap:,} old events: a user keeps the newest {MAX_EVENTS:,}.")
        else:
            added, present, too_old, labels = import_impressions(found, histories, keep_seconds)
            echo(f"Stored {added:,} impressions and {labels:,} labels; {present:,} were there already.")
            if too_old:
                echo(
                    f"Left out {too_old:,} impressions over {keep_impressions:g} days older than the newest "
                    "(--keep-impressions). Their labels are stored as events."
                )


def _import_items(path: Path, flags: dict[str, Any], store: Store) -> int:
    """The whole file is checked before any of it is stored. An empty cell changes nothing."""
    from ...models.logs.items import read_items

    file = read_items(
        path, TextOptions.of(flags, "items_"), flags.get("item_col") or "", (), flags.get("ids")
    )
    for warning in file.warnings.values():
        echo(f"Warning: {warning}", err=True)
    rows = zip(file.ids, file.names or [""] * len(file.ids), file.attributes, strict=True)
    try:
        changes = [
            ITEM.check(repr(id), {"item": id, "name": name or None, "attributes": own})
            for id, name, own in rows
        ]
        require_few_attributes((), changes)
        require_room(len(edited({}, edits_of(changes))), 0)
        for start in range(0, len(changes), _ITEMS_PER_CALL):
            store.edit_items(edits_of(changes[start : start + _ITEMS_PER_CALL]))
    except RequestError as error:
        raise InputError(f"{path}: {error}") from error
    return len(changes)


def export(
    folder: Folder = None,
    store: StoreLocation = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Best a .parquet file. By default, CSV on standard output.")
    ] = None,
    impressions: Annotated[
        bool, Option("--impressions", help="Write what was shown, with its labels.")
    ] = False,
) -> None:
    """Write the stored histories or impressions as a Parquet or CSV log, for retraining."""
    with closing(_store(store, folder)) as histories:
        if impressions:
            _export_impressions(histories, folder, out)
        else:
            echo(f"Wrote {export_log(histories, out or sys.stdout):,} events.", err=True)


def _export_impressions(store: Store, folder: Path | None, out: Path | None) -> None:
    labels, context = _learned_columns(store, folder) if folder else ([], [])
    written = export_impressions(store, out or sys.stdout, labels, context)
    notes = [f"Wrote {written.rows:,} rows of {written.slates:,} impressions."]
    notes += [f"{name!r} is in the column {column!r}." for name, column in written.renamed]
    if not written.labels:
        notes.append("No label is set in some rows and unset in others, so there is nothing to train on yet.")
    else:
        if written.left_out:
            notes.append(f"Training cannot use {', '.join(written.left_out)}: one value only, or too many.")
        command = ["jagrank", "train", str(out or "FILE"), "--out", str(folder or "DIR"), *written.flags]
        notes += "To train on them, with --items and --users if you have those:", f"  {shlex.join(command)}"
    echo("\n".join(notes), err=True)


def _learned_columns(store: Store, folder: Path) -> tuple[list[str], list[str]]:
    """The labels and context keys of the pinned version, or else the newest, without waiting for torch."""
    pinned = json.loads(pin)["version"] if (pin := store.pin()) else None
    newest = max((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), default=None)
    for version in filter(None, (pinned, newest)):
        with suppress(OSError, ValueError, KeyError, TypeError):
            live = json.loads((folder / str(version) / "settings.json").read_bytes())["live"]
            return live["labels"], [column["name"] for column in live["context"]]
    return [], []


def _store(location: str | None, folder: Path | None) -> Store:
    if location is None and not (folder and folder.is_dir()):
        raise InputError("name the model folder, or a store with --store")
    return open_store(location, folder or Path())
