"""`jagrank promote`, `prune`, `evaluate` and `experiment`."""

import json
from contextlib import ExitStack, closing
from typing import Annotated, Any

from typer import Argument, Option, echo

from ...models.errors import InputError
from ..engine.pin import Pin
from ..stores import open_store
from .logs import AsJson, LogPath, with_log_flags
from .reports.retrained import ranged, side_by_side
from .reports.text import table_as_text
from .serving import Channel, StoreLocation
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
        closing(open_store(store, folder, channel)) as opened,
        Ranker.load(folder, version=version, device="cpu") as ranker,
    ):
        check_scores(ranker)
        opened.set_pin(Pin(version).text())
    echo(f"Version {version} is pinned.")


def prune(
    folder: Folder,
    keep: Annotated[int, Option(min=1, metavar="N", help="How many of the newest versions stay.")],
    store: StoreLocation = None,
) -> None:
    """Delete old versions, but none that a channel has pinned or a process has loaded."""
    from ...models.storage import folder as versions

    with closing(open_store(store, folder)) as opened:
        pinned = {version for text in opened.pins().values() for version in Pin.read(text).versions}
    deleted, in_use = (", ".join(map(str, found)) for found in versions.prune(folder, keep, pinned))
    echo(f"Deleted: {deleted or 'nothing'}." + f" Kept, as they are in use: {in_use}." * bool(in_use))


@with_log_flags
def evaluate(
    folder: Folder,
    log: LogPath,
    version: Annotated[
        list[int] | None,
        Option(metavar="N", help="Repeat it. By default, the live one and the newest other."),
    ] = None,
    as_json: AsJson = False,
    store: StoreLocation = None,
    channel: Channel = None,
    device: Device = "auto",
    plugin: Plugins = None,
    **log_flags: Any,
) -> None:
    """Measure versions on what happened in a log after their training. It is read as theirs was."""
    from ...models.networks.architectures import import_plugins
    from ...models.ranker import Ranker
    from ...models.releases import evaluation
    from ...models.releases.later import read_like
    from ...models.storage.folder import accepted_in
    from ...models.threads import respect_cpu_limit
    from ...models.training.progress import progress_display

    import_plugins(plugin or ())
    respect_cpu_limit()
    if not version:
        with closing(open_store(store, folder, channel)) as opened:
            wanted = [*Pin.read(opened.pin()).versions, *accepted_in(folder)[::-1]]
        version = sorted(list(dict.fromkeys(wanted))[:2])
    with ExitStack() as stack, progress_display(True) as show:
        rankers = [
            stack.enter_context(Ranker.load(folder, version=n, device=device)) for n in version or [None]
        ]
        newest = max(rankers, key=lambda ranker: ranker.version)
        found = evaluation.evaluate(rankers, read_like(newest, log, log_flags), show)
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
    from ...models.storage.folder import report_of, versions_in
    from ..releases.experiment import summarise

    start = None if since is None else parse_time("--since", since)
    with closing(open_store(store, folder, channel)) as opened:
        pin = Pin.read(opened.pin())
        reports = (report_of(folder, version) for version in (*pin.versions, *versions_in(folder)[::-1]))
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
    return table_as_text("Labels for each item shown, with 95% intervals over users", rows)
