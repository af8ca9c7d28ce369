"""`jagrank retrain`."""

from __future__ import annotations

import glob
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, echo

from ...models.disk import Lock
from ...models.errors import InputError, StoreError
from ...models.logs.event_log import ItemFile
from ...models.logs.options import LOG_FLAGS
from ...models.storage.versions import accepted_in, report_of
from ...models.stores.finding import note_store
from ...models.stores.pins import Pins
from ...models.stores.sqlite.store import SqliteStore
from ...models.stores.store import Store
from ..errors import Conflict
from .logs import AsJson, Events, with_log_flags
from .reports.text import report_as_text
from .stores import Channel, StoreLocation, store_of_servers
from .training import Device, Folder, Plugins

if TYPE_CHECKING:
    from ...models.ranker import Ranker
    from ...models.tasks.data import Log
    from ...models.training.retraining import Outcome

REFUSED = 3  # the exit status. A failure's is 1, and a mistake in the command's is 2
_TURN = ".retraining"  # the file whose lock a run holds


@with_log_flags
def retrain(
    folder: Folder,
    log: Annotated[
        str | None, Argument(metavar="[LOG]", help="New events, with the old or not. By default, the store.")
    ] = None,
    items: Annotated[Path | None, Option(help="By default, the version's own item file, read again.")] = None,
    users: Annotated[Path | None, Option(help="By default, the version's own user file, read again.")] = None,
    events: Events = None,
    as_json: AsJson = False,
    store: StoreLocation = None,
    channel: Channel = None,
    device: Device = "auto",
    plugin: Plugins = None,
    **log_flags: Any,
) -> None:
    """Continue the live version on what is new, and pin the result if it is no worse. Exits with 3 if not."""
    from ...models.networks.architectures import import_plugins
    from ...models.ranker import Ranker
    from ...models.threads import respect_cpu_limit

    import_plugins(plugin or ())
    respect_cpu_limit()
    with store_of_servers(store, folder) as opened, _turn(folder):
        pins = Pins(opened, folder, channel)
        pin = pins.read()
        if sum(share > 0 for share in pin.shares.values()) > 1:
            raise Conflict("a split is running, which a new version would end; end it with `jagrank promote`")
        parent = pin.version or _served_version(pins, folder)
        with Ranker.load(folder, version=parent, device=device, store=store, channel=channel) as live:
            files = {"item": items, "user": users}
            version, reason = _run(folder, live, opened, log, files, events, log_flags)
        promoted = version is not None and reason is None
        if version and promoted:
            if pins.read() != pin:
                raise Conflict(f"the pin changed meanwhile, so version {version} passed but is not promoted")
            pins.set(pin.passed_to(version))
            if store:
                note_store(store, folder)
    report = report_of(folder, version) if version else {}
    if as_json:
        found = {"version": version, "promoted": promoted, "reason": reason, "parent": live.version}
        echo(json.dumps(found | {"report": report or None}, indent=2))
    elif version:
        pinned = f"Version {version} is pinned." if promoted else f"Version {live.version} stays live."
        echo(f"{report_as_text(version, report)}\n\n{pinned}")
    else:
        echo(f"No version is added: {reason}.")
    raise Exit(REFUSED if version and not promoted else 0)


def _served_version(pins: Pins, folder: Path) -> int | None:
    """With no pin, a server stays on the version that was the newest at its start. None if none runs."""
    if len(accepted := accepted_in(folder)) < 2:
        return None
    advice = "pin the one to continue with `jagrank promote`"
    try:
        served = sorted(pins.served())
    except StoreError as error:
        raise StoreError(
            f"nothing is pinned, and the servers cannot be listed ({error}); {advice}"
        ) from error
    if len(served) > 1:
        raise Conflict(f"nothing is pinned, and servers run versions {', '.join(map(str, served))}; {advice}")
    if served and served[0] != accepted[-1]:
        echo(f"Continuing version {served[0]}, which is served, and not version {accepted[-1]}.", err=True)
    return served[0] if served else None


def _turn(folder: Path) -> Lock:
    """A second run waits, and then goes on from whatever the first has made live."""
    try:
        return Lock(folder / _TURN)
    except BlockingIOError:
        echo(f"Waiting for another retrain of {folder}.", err=True)
        return Lock(folder / _TURN, wait=True)


def _run(
    folder: Path,
    live: Ranker,
    store: Store,
    path: str | None,
    files: dict[str, Path | None],
    events: str | None,
    flags: dict[str, Any],
) -> Outcome:
    from ...models.tasks import choosing
    from ...models.tasks.data import Data
    from ...models.tasks.later import events_beside, latest_items, read_features, read_like
    from ...models.training.origin import Origin, path_of
    from ...models.training.progress import progress_display
    from ...models.training.retraining import Outcome
    from ..releases.stored_logs import stored_events, stored_items, with_stored_users

    before = Origin.in_report(report := live.model.report)
    given = {name: value for name, value in flags.items() if value is not None}
    if path is None and (needless := sorted(given.keys() & LOG_FLAGS.keys())):
        raise InputError(f"--{needless[0].replace('_', '-')} says how to read a LOG, and none is named")
    if files["user"] and not live.knows_users:
        raise InputError(
            f"--users: version {live.version} was trained with no user file; `jagrank train` takes one"
        )
    if not (log := _stored_log(live, store) if path is None else read_like(live, path, flags)):
        return Outcome(None, "the store holds nothing to learn from")
    echo(log.headline(), err=True)
    for warning in log.warnings.values():
        echo(f"Warning: {warning}", err=True)
    items, users = path_of(files["item"]) or before.items, path_of(files["user"]) or before.users
    origin = Origin.of(
        log,
        before.flags | given,
        items=items,
        users=users,
        events=before.events and (path_of(events) or before.events),
    )

    def features(role: str, source: str | None, ids: list[str]) -> ItemFile | None:
        if source and (files[role] or glob.glob(source) or Path(source).exists()):  # noqa: PTH207
            return read_features(role, source, origin.flags, report["log"]["columns"].get(role), ids)
        if source:
            lack = f"the {role}s came from {source}, which is not there, so new ones get no features"
            echo(f"Warning: {lack}; name a file with --{role}s.", err=True)
        return None

    listed = features("item", items, log.item_ids)
    latest = latest_items(live.model, listed, dict(stored_items(store)), log.item_ids)
    if path is None and events is None:
        beside = stored_events(store, 0, plain=True) if live.counters else None
    else:
        beside = events_beside(log, events, [live], origin.flags)
    described = features("user", users, log.user_ids)
    if live.settings.has_user_file:
        described = with_stored_users(described, store)
    data = Data(log, latest, described, beside)
    with progress_display(True) as show:
        return choosing.retrain(live, folder, data, origin, store.erasures(), show)


def _stored_log(live: Ranker, store: Store) -> Log | None:
    from ...models.training.origin import Origin
    from ..releases.stored_logs import stored_events, stored_impressions, without_crawlers

    report = live.model.report
    if isinstance(store, SqliteStore) and not store.path.exists() and store.path.parent.is_dir():
        return None  # a server that has stored nothing leaves no file
    if live.counters:
        return stored_impressions(
            store, live.counters.layout, bool(report["log"]["columns"].get("position")), live.feature_names
        )
    log = stored_events(store, Origin.in_report(report).end or report["trained_at"])
    return log and without_crawlers(log)
