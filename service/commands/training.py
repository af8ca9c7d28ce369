"""`jagrank train` and `jagrank report`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, echo

from ...models.disk import refuse_overwriting
from ...models.storage.versions import version_folders
from ...models.stores import DEFAULT_STORE
from ...models.stores.sqlite.file import files_of
from ...models.training.options import Effort, SplitKind, TrainOptions
from .logs import AsJson, Events, LogPath, with_log_flags
from .reports.text import report_as_text

Folder = Annotated[Path, Argument(metavar="DIR", help="The model folder.")]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin", metavar="MODULE", envvar="JAGRANK_PLUGIN", help="A module that registers an architecture."
    ),
]
Device = Literal["auto", "cpu", "cuda"]


@with_log_flags
def train(
    log: LogPath,
    out: Annotated[Path, Option(metavar="DIR", help="The model folder to add a version to.")],
    items: Annotated[
        Path | None, Option(help="A file of item ids with names, and features in other columns.")
    ] = None,
    users: Annotated[Path | None, Option(help="A file of user ids, with features in other columns.")] = None,
    events: Events = None,
    arch: Annotated[str, Option(help="transformer, hstu, dien, or your own.")] = TrainOptions.arch,
    plugin: Plugins = None,
    width: Annotated[int | None, Option(help="The size of a vector. By default it follows the log.")] = None,
    layers: Annotated[int | None, Option(help="Of attention. By default they follow the log.")] = None,
    heads: Annotated[int, Option(help="Of attention; they share out the width.")] = TrainOptions.heads,
    effort: Annotated[
        Effort, Option(help="Trades time for quality; best searches on validation events.")
    ] = TrainOptions.effort,
    text_model: Annotated[
        str | None,
        Option(metavar="NAME|DIR", help="A sentence encoder for the items' text (the extra `text`)."),
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, help="At most so many; early stopping may end sooner.")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**63 - 1)] = 0,
    max_history: Annotated[int, Option(min=1, max=10_000, help="Events kept of a history.")] = 512,
    split: Annotated[
        SplitKind, Option(help="Test on each user's last event, after a moment, or not.")
    ] = "last",
    target_actions: Annotated[
        str, Option(help="The actions worth predicting, as a,b; others are history.")
    ] = "",
    cache_rows: Annotated[
        int | None, Option(min=1, help="Train through an embedding cache of this size.")
    ] = None,
    device: Device = "auto",
    resume: Annotated[
        bool, Option("--resume", help="Continue this same run where it was interrupted.")
    ] = False,
    **log_flags: Any,
) -> None:
    """Train a ranker on a log of events or impressions, test it, and add it to a model folder."""
    flags = {name: value for name, value in locals().items() if name not in ("log", "log_flags")}
    from ...models import train

    try:
        with train(log, **flags, **log_flags) as ranker:
            echo(report_as_text(ranker.version, ranker.report))
            # The version has learned the events, but a server takes each user's own from its store.
            first = f"jagrank import {events} {out}, and then " if events else ""
            echo(f"\nSaved as {out / str(ranker.version)}. Next: {first}jagrank serve {out}")
    except KeyboardInterrupt:
        echo("Interrupted. The same command with --resume continues after the last finished epoch.", err=True)
        raise Exit(130) from None


def report(
    folder: Folder,
    version: Annotated[int | None, Option(help="By default, the newest.")] = None,
    as_json: AsJson = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a self-contained page.")] = None,
    plugin: Plugins = None,
) -> None:
    """Show the evaluation that is stored with a version."""
    from ...models.networks.architectures import import_plugins
    from ...models.storage.folder import load_version
    from .reports.page import report_as_page

    import_plugins(plugin or ())
    version, model = load_version(folder, version)
    if html:
        refuse_overwriting(html, [*version_folders(folder), *files_of(folder / DEFAULT_STORE)])
    found = model.report
    if html:
        html.write_text(report_as_page(version, found), encoding="utf-8")
    echo(json.dumps({"version": version} | found, indent=2) if as_json else report_as_text(version, found))
