"""The command line. A command imports what it needs when it runs, so `--help` does not wait for torch."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from ..models.errors import InputError, StoreError
from .commands import backups, demo, histories, logs, offline, releases, retraining, serving, training
from .errors import ServiceError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"jagrank {version('jagrank')}")
        raise typer.Exit


@app.callback()
def _jagrank(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """From an event log to a ranking service."""


app.command()(demo.demo)
app.command()(logs.inspect)
app.command()(training.train)
app.command()(training.report)
app.command()(offline.rank)
app.command()(serving.serve)
app.command("import")(histories.import_)
app.command()(histories.export)
app.command()(releases.evaluate)
app.command()(retraining.retrain)
app.command()(releases.promote)
app.command()(releases.prune)
app.command()(releases.experiment)
app.command()(backups.backup)
app.command()(backups.restore)
app.command()(offline.recommend)
app.command()(offline.vectors)


def main() -> None:
    # Kubernetes sets this for any service that is named jagrank.
    if "://" in os.environ.get("JAGRANK_PORT", ""):
        del os.environ["JAGRANK_PORT"]
    try:
        app(prog_name="jagrank")
    except (InputError, StoreError, ServiceError) as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")
