"""`jagrank promote`, `prune`, `evaluate` and `experiment`."""

import json
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from ...models.errors import InputError, StoreError
from ...models.storage import versions
from ...models.stores import open_store
from ...models.stores.finding import STORES, find_location, line_for, note_store, other_locations
from ...models.stores.pins import Pin, Pins
from ...models.stores.store import Store
from .logs import AsJson, Events, LogPath, with_log_flags
from .reports.retrained import ranged, side_by_side
from .reports.text import table_as_text
from .stores import Channel, StoreLocation, store_of, store_of_servers
from .training import Device, Folder, Plugins


def promote(
    folder: Folder,
    version: Annotated[int, Argument(metavar="N", help="The version.")],
    store: StoreLocation = None,
    channel: Channel = None,
    plugin: Plugins = None,
) -> None:
    """Check a version and pin it. Servers on the store switch to it, and any split ends."""
    from ...models.networks.architectures import import_plugins
    from ...models.ranker import Ranker
    from ...models.selfcheck import check_scores

    import_plugins(plugin or ())
    with (
        store_of_servers(store, folder) as opened,
        Ranker.load(folder, version=version, device="cpu") as ranker,
    ):
        check_scores(ranker)
        Pins(opened, folder, channel).set(Pin(version))
    if store:
        note_store(store, folder)
    echo(f"Version {version} is pinned.")


def prune(
    folder: Folder,
    keep: Annotated[int, Option(min=1, metavar="N", help="How many of the newest versions stay.")],
    store: StoreLocation = None,
) -> None:
    """Delete old versions, but none that a channel has pinned or a process has loaded."""
    with ExitStack() as stack:
        own = stack.enter_context(store_of_servers(store, folder))
        others = {
            line_for(location, folder): stack.enter_context(closing(open_store(location, folder)))
            for location in other_locations(find_location(store, folder), folder)
        }
        outcome = versions.prune(folder, keep, lambda: _wanted_versions(folder, own, others))
    deleted, in_use = (", ".join(map(str, found)) for found in outcome)
    echo(f"Deleted: {deleted or 'nothing'}." + f" Kept, as they are in use: {in_use}." * bool(in_use))


def _served(pins: Pins, any_channel: bool = False) -> frozenset[int]:
    with suppress(StoreError):  # a managed Redis may not list its clients
        return pins.served(any_channel)
    return frozenset()


def _wanted_versions(folder: Path, own: Store, others: dict[str, Store]) -> set[int]:
    """Those that are pinned or served, by any store that the folder has been served with."""

    def wanted_by(store: Store) -> set[int]:
        pins = Pins(store, folder)
        return {*pins.pinned_anywhere(), *_served(pins, any_channel=True)}

    wanted = wanted_by(own)
    for line, store in others.items():
        try:
            wanted |= wanted_by(store)
        except StoreError as error:
            remedy = f"if it is no longer used, delete its line in {folder / STORES}"
            raise StoreError(f"{line} may hold a pin of this folder ({error}); {remedy}") from error
    return wanted


@with_log_flags
def evaluate(
    folder: Folder,
    log: LogPath,
    version: Annotated[
        list[int] | None,
        Option(metavar="N", help="Repeat it. By default, the live one and the newest other."),
    ] = None,
    events: Events = None,
    as_json: AsJson = False,
    store: StoreLocation = None,
    channel: Channel = None,
    device: Device = "auto",
    plugin: Plugins = None,
    **log_flags: Any,
) -> None:
    """Measure versions on what happened in a log after their training. It is read as theirs was."""
    from ...models.logs.options import LogOptions
    from ...models.logs.reader import read_log
    from ...models.networks.architectures import import_plugins
    from ...models.ranker import Ranker
    from ...models.tasks import choosing
    from ...models.tasks.later import events_beside, flags_like
    from ...models.threads import respect_cpu_limit
    from ...models.training.progress import progress_display

    import_plugins(plugin or ())
    respect_cpu_limit()
    if not version:
        with store_of(store, folder) as opened:
            pins = Pins(opened, folder, channel)
            wanted = [*(pins.read().versions or _served(pins)), *versions.accepted_in(folder)[::-1]]
        version = sorted(list(dict.fromkeys(wanted))[:2])
    with ExitStack() as stack, progress_display(True) as show:
        rankers = [
            stack.enter_context(Ranker.load(folder, version=n, device=device)) for n in version or [None]
        ]
        flags = flags_like(rankers, log_flags)
        later = read_log(log, LogOptions.of(**flags))
        found = choosing.evaluate(rankers, later, events_beside(later, events, rankers, flags), show)
    if as_json:
        echo(json.dumps(found, indent=2))
        return
    unit = "rows" if "rows" in found else "targets"
    title = f"On {found[unit]:,} later {unit} of {found['users']:,} users, with 95% intervals"
    differences = {f"{one['version']} minus {one['against']}": one for one in found["differences"]}
    echo(
        table_as_text(
            title, side_by_side({f"version {n}": x for n, x in found["versions"].items()}, differences)
        )
    )


def experiment(
    folder: Folder,
    as_json: AsJson = False,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Unix seconds or ISO 8601. By default, when the split began.")
    ] = None,
    store: StoreLocation = None,
    channel: Channel = None,
) -> None:
    """Compare the versions' label rates in the stored impressions."""
    from ...models.requests.rules import parse_time
    from ..releases.experiment import summarise

    start = None if since is None else parse_time("--since", since)
    with store_of(store, folder) as opened:
        pin = Pins(opened, folder, channel).read()
        newest_first = versions.versions_in(folder)[::-1]
        reports = (versions.report_of(folder, version) for version in (*pin.versions, *newest_first))
        first_label = next((report["labels"][0] for report in reports if "labels" in report), "click")

        def counts(moment: float) -> bool:
            return moment >= start if start is not None else pin.after is None or moment > pin.after

        found = summarise(
            (x for x in opened.impressions() if counts(x[0].timestamp)), pin.shares, first_label
        )
    if not found["versions"]:
        raise InputError("the store has no impression of that time that names a model_version")
    echo(json.dumps(found, indent=2) if as_json else _experiment_as_text(found))
    for warning in found["warnings"]:
        echo(f"Warning: {warning}", err=True)


def _experiment_as_text(found: dict[str, Any]) -> str:
    rows = [["", "users", "share", "impressions", *next(iter(found["versions"].values()))["labels"]]]
    for version, own in found["versions"].items():
        counts = f"{own['users']:,}", f"{own['share']:.1%}", f"{own['impressions']:,}"
        rows.append([f"version {version}", *counts, *(ranged(*x.values()) for x in own["labels"].values())])
    for one in found["differences"]:
        leads = (ranged(x["difference"], x["interval"], "+") for x in one["labels"].values())
        rows.append([f"{one['version']} minus {one['against']}", "", "", "", *leads])
    return table_as_text("Labels and amounts for each item shown, with 95% intervals over users", rows)
