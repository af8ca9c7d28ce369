"""`jagrank import` and `jagrank export`."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from ...models.attributes import HIDDEN_COLUMN
from ...models.disk import refuse_overwriting
from ...models.errors import InputError, RequestError
from ...models.feed import is_erased
from ...models.logs.event_log import EventLog, ItemFile
from ...models.logs.options import LogOptions, TextOptions
from ...models.requests.items import ATTRIBUTES, ITEM, edited, edits_of, record_of, require_few_attributes
from ...models.storage.versions import report_of, version_folders, versions_in
from ...models.stores import own_files
from ...models.stores.pins import Pins
from ...models.stores.retention import expire_some, parse_retention, set_retention
from ...models.stores.store import MAX_EVENTS, Store, require_room
from ..transfer.exporting import export_impressions, export_log
from ..transfer.import_events import import_log
from ..transfer.import_impressions import import_impressions
from .logs import with_log_flags
from .stores import AllowLossyStore, KeepImpressions, StoreFolder, StoreLocation, store_of

_ITEMS_PER_CALL = 2_000
_LIMIT = f"a user keeps the newest {MAX_EVENTS:,}"


@with_log_flags
def import_(
    log: Annotated[
        str | None, Argument(metavar="[LOG]", help="A log, or - to follow JSON Lines on standard input.")
    ] = None,
    folder: StoreFolder = None,
    items: Annotated[Path | None, Option(help="A file of item ids, with names and attributes.")] = None,
    users: Annotated[Path | None, Option(help="A file of user ids, with attributes.")] = None,
    store: StoreLocation = None,
    keep_impressions: KeepImpressions = None,
    allow_lossy_store: AllowLossyStore = False,
    **log_flags: Any,
) -> None:
    """Load a log of events or of impressions, items or users into the store. Twice is the same as once."""
    keep_seconds = parse_retention(keep_impressions) if keep_impressions else None
    if (
        (items or users)
        and log
        and not folder
        and Path(log).is_dir()
        and (not store or any(Path(log).glob("*/settings.json")))
    ):
        log, folder = None, Path(log)
    if not (log or items or users):
        raise InputError("name a log, or a file of items with --items or of users with --users")
    with store_of(store, folder, require_durable=not allow_lossy_store) as opened:
        opened.settings()  # a store that cannot be used says so before a long read
        if items:
            echo(f"Stored {_import_items(items, log_flags, opened):,} items.")
        if users:
            echo(f"Stored {_import_users(users, log_flags, opened):,} users.")
        if log == "-":
            from .following import follow

            follow(log_flags, opened, folder)
        elif log:
            _import_log(log, log_flags, opened)
        if keep_seconds:
            if change := set_retention(opened, keep_seconds):
                echo(change)
            while expire_some(opened):
                pass


def _import_log(path: str, flags: dict[str, Any], store: Store) -> None:
    from ...models.logs.reader import read_log

    # A crawler's history harms nobody else's.
    log = read_log(path, LogOptions.of(**flags | {"crawlers": "keep"}))
    warnings = (f"Warning: {text}" for text in (*log.doubts, *log.warnings.values()))
    echo("\n".join([log.headline(), *warnings]), err=True)
    if isinstance(log, EventLog):
        _import_events(log, store)
        return
    done = import_impressions(log, store)
    echo(
        f"Stored {done.added:,} impressions and {done.labels:,} labels; {done.present:,} were there already."
    )
    _say_left_out(done.pushed_out, done.erased, "impressions")
    if log.events:
        _import_events(log.events, store)


def _import_events(log: EventLog, store: Store) -> None:
    done = import_log(log, store)
    echo(f"Stored {done.added:,} events; {done.present:,} were there already.")
    if done.over_cap:
        echo(f"Left out {done.over_cap:,} old events: {_LIMIT}.")
    _say_left_out(done.pushed_out, done.erased, "events")


def _say_left_out(pushed_out: int, erased: int, unit: str) -> None:
    if pushed_out:
        echo(f"Left out {pushed_out:,} older events of the stored histories: {_LIMIT}.")
    if erased:
        echo(f"Left out {erased:,} {unit} that are dated before their users were erased.")


def _import_items(path: Path, flags: dict[str, Any], store: Store) -> int:
    """The whole file is checked before any of it is stored. An empty cell clears what was there."""
    from ...models.logs.items import read_items

    file = read_items(
        path, TextOptions.of(flags, "items_"), flags.get("item_col") or "", (), flags.get("ids")
    )
    _describe(file)
    blank, unsaid = dict.fromkeys(file.columns), {"hidden": False} if HIDDEN_COLUMN in file.types else {}
    rows = zip(file.ids, file.names or [None] * len(file.ids), file.attributes, strict=True)
    try:
        changes = [
            ITEM.check(repr(id), {"item": id} | unsaid | record_of("", blank | dict(own)) | {"name": name})
            for id, name, own in rows
        ]
        require_few_attributes((), changes)
        require_room(len(edited({}, edits_of(changes))), 0)
        for start in range(0, len(changes), _ITEMS_PER_CALL):
            store.edit_items(edits_of(changes[start : start + _ITEMS_PER_CALL]))
    except RequestError as error:
        raise InputError(f"{path}: {error}") from error
    return len(changes)


def _import_users(path: Path, flags: dict[str, Any], store: Store) -> int:
    """A user file has no times, so nothing shows that an erased user's row came after the erasure."""
    from ...models.logs.items import read_users

    file = read_users(
        path, TextOptions.of(flags, "users_"), flags.get("user_col") or "", (), flags.get("ids")
    )
    _describe(file)
    erasures, blank = store.erasures(), dict.fromkeys(file.types)
    rows = zip(file.ids, file.attributes, strict=True)
    try:
        users = [
            (id, ATTRIBUTES.check(repr(id), blank | dict(own)))
            for id, own in rows
            if not is_erased(erasures, id, None)
        ]
    except RequestError as error:
        raise InputError(f"{path}: {error}") from error
    for start in range(0, len(users), _ITEMS_PER_CALL):
        store.describe_users(users[start : start + _ITEMS_PER_CALL])
    return len(users)


def _describe(file: ItemFile) -> None:
    for line in *file.type_lines(), *(f"Warning: {text}" for text in file.warnings.values()):
        echo(line, err=True)


def export(
    folder: StoreFolder = None,
    store: StoreLocation = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Best a .parquet file. By default, CSV on standard output.")
    ] = None,
    impressions: Annotated[
        bool, Option("--impressions", help="Write what was shown, with its labels.")
    ] = False,
) -> None:
    """Write the stored histories or impressions as a Parquet or CSV log, for retraining."""
    with store_of(store, folder) as histories:
        if out:
            refuse_overwriting(out, [*own_files(histories), *(version_folders(folder) if folder else ())])
        if impressions:
            _export_impressions(histories, folder, out)
        else:
            echo(f"Wrote {export_log(histories, out or sys.stdout):,} events.", err=True)


def _export_impressions(store: Store, folder: Path | None, out: Path | None) -> None:
    learned = _learned_columns(store, folder) if folder else ()
    written = export_impressions(store, out or sys.stdout, *learned)
    notes = [f"Wrote {written.rows:,} rows of {written.slates:,} impressions."]
    notes += [f"{name!r} is in the column {column!r}." for name, column in written.renamed]
    if not (written.labels or "--value" in written.others):
        notes.append("No label is set in some rows and unset in others, so there is nothing to train on yet.")
    else:
        if written.left_out:
            notes.append(f"Training cannot use {', '.join(written.left_out)}: one value only, or too many.")
        command = ["jagrank", "train", str(out or "FILE"), "--out", str(folder or "DIR"), *written.flags]
        notes += "To train on them, with --items and --users if you have those:", f"  {shlex.join(command)}"
    echo("\n".join(notes), err=True)


def _learned_columns(store: Store, folder: Path) -> tuple[list[str], ...]:
    """The labels, context keys and values of the pinned version or else the newest, without loading it."""
    pinned, newest = Pins(store, folder).read().version, max(versions_in(folder), default=None)
    for version in filter(None, (pinned, newest)):
        with suppress(LookupError, TypeError):
            log = report_of(folder, version)["log"]
            return [*log["labels"]], [*log["context"]], [*log.get("values", ())]
    return ()
