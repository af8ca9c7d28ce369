"""`jagrank train` and `jagrank report`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from typer import Argument, Exit, Option, echo

from ...models.logs.options import LogOptions, TextOptions
from ...models.training.options import SplitKind, TrainOptions
from .logs import AsJson, LogPath, read_and_count, with_log_flags
from .reports.text import report_as_text

Folder = Annotated[Path, Argument(metavar="DIR", help="The model folder.")]
Device = Literal["auto", "cpu", "cuda"]


@with_log_flags
def train(
    log: LogPath,
    options: LogOptions,
    out: Annotated[Path, Option(metavar="DIR", help="The model folder to add a version to.")],
    items: Annotated[
        Path | None, Option(help="A file of item ids with names, and features in other columns.")
    ] = None,
    arch: Annotated[str, Option(help="transformer, hstu or dien.")] = TrainOptions.arch,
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
    items_columns: Annotated[str | None, Option(help="Names for an item file with no header.")] = None,
    items_sep: Annotated[str | None, Option(help="The item file's separator.")] = None,
    items_encoding: Annotated[str | None, Option(help="The item file's encoding.")] = None,
) -> None:
    """Train a ranker on an event log, test it, and add it to a model folder."""
    from ...models.logs.items import read_items
    from ...models.threads import respect_cpu_limit
    from ...models.training.next_item import run

    events = read_and_count(log, options)
    text = TextOptions(items_columns, items_sep, items_encoding, prefix="--items-")
    catalogue = read_items(items, text, events.columns["item"] or "") if items else None
    targets = tuple(action.strip() for action in target_actions.split(",") if action.strip())
    choices = TrainOptions(arch, epochs, seed, max_history, split, targets, cache_rows, device)
    respect_cpu_limit()
    try:
        with progress_bar() as progress:
            version, found = run.train(events, catalogue, out, choices, resume=resume, progress=progress)
    except KeyboardInterrupt:
        echo("Interrupted. The same command with --resume continues after the last finished epoch.", err=True)
        raise Exit(130) from None
    echo(f"{report_as_text(version, found)}\n\nSaved as {out / str(version)}. Next: jagrank serve {out}")


def report(
    folder: Folder,
    version: Annotated[int | None, Option(help="By default, the newest.")] = None,
    as_json: AsJson = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a self-contained page.")] = None,
) -> None:
    """Show the evaluation that is stored with a version."""
    from ...models.storage.folder import load_version
    from .reports.page import report_as_page

    version, model = load_version(folder, version)
    if html:
        html.write_text(report_as_page(version, model.report), encoding="utf-8")
    found = model.report
    echo(json.dumps({"version": version} | found, indent=2) if as_json else report_as_text(version, found))


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal, and elsewhere a line for each step."""
    console, shown = Console(stderr=True), ""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Preparing", total=1.001)  # a task that completes stops its clock

        def show(label: str, done: float) -> None:
            nonlocal shown
            if label != shown and not console.is_terminal:
                echo(shown := label, err=True)
            bar.update(task, description=label, completed=done)

        yield show
