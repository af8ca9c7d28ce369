"""`jagrank rank`, `recommend` and `vectors`: what a server would answer, without one."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, FileBinaryRead, Option, echo

from ...models.disk import refuse_overwriting
from ...models.errors import InputError, RequestError
from ...models.logs.erased import log_after
from ...models.logs.files.parts import parts_of
from ...models.storage.versions import version_folders
from ...models.stores import open_store, own_files
from ...models.stores.finding import find_location
from ...models.stores.pins import UNPINNED, Pins
from ...models.stores.store import Store
from ..errors import NotFound
from ..options import ServeOptions
from .logs import LogPath, with_log_flags
from .stores import Channel, StoreLocation
from .training import Device, Folder, Plugins

if TYPE_CHECKING:
    from ..engine.lineup import Lineup

Version = Annotated[int | None, Option(help="By default, what is pinned, or else the newest.")]


def rank(
    folder: Folder,
    requests: Annotated[
        FileBinaryRead, Argument(help="JSON Lines of /v1/rank requests, or - for standard input.")
    ],
    version: Version = None,
    device: Device = "auto",
    store: StoreLocation = None,
    channel: Channel = None,
    plugin: Plugins = None,
) -> None:
    """Rank offline: one request a line in, one reply a line out. A bad line gets an error in its place."""
    from ..releases.bulk import Asked, scored
    from ..wire.bodies import read_request

    def resolve(line: bytes) -> Asked | Exception:
        try:
            served, request = lineup.route(read_request(line))
            return Asked(served.ranker, served.resolve(request))
        except (RequestError, NotFound) as error:
            return error

    with _as_served(folder, version, device, store, channel, plugin) as (lineup, _):
        lines, ahead = tee((number, resolve(line)) for number, line in enumerate(requests, 1) if line.strip())
        answers, failed = scored(lineup, (asked for _, asked in ahead if isinstance(asked, Asked))), False
        for number, asked in lines:
            if isinstance(asked, Asked):
                reply = asked.ranker.answer_as_json(asked.job, next(answers))
            else:
                echo(f"Error: line {number}: {asked}", err=True)
                reply, failed = json.dumps({"error": str(asked)}).encode(), True
            sys.stdout.buffer.write(reply + b"\n")
    raise Exit(int(failed))


@with_log_flags
def recommend(
    folder: Folder,
    log: LogPath,
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .parquet, .csv or .csv.gz.")],
    top_k: Annotated[int, Option(min=1, max=10_000, help="Items for each user.")] = 10,
    version: Version = None,
    device: Device = "auto",
    store: StoreLocation = None,
    channel: Channel = None,
    plugin: Plugins = None,
    **log_flags: Any,
) -> None:
    """Write the top items for each user of a log, which is read as the version's own was."""
    from ...models.tasks.later import read_like
    from ...models.training.progress import progress_display
    from ..releases.bulk import recommendations
    from ..releases.tables import write_table

    with _as_served(folder, version, device, store, channel, plugin) as (lineup, opened):
        files = [Path(str(part.source)) for part in parts_of(log)]
        refuse_overwriting(out, [*files, *own_files(opened), *version_folders(folder)])
        found = log_after(opened.erasures(), read_like(lineup.main.ranker, log, log_flags))
        if not found.user_ids:
            raise InputError(f"{log}: all of it is dated before its users were erased")
        with progress_display(True) as show:
            rows = write_table(out, recommendations(lineup, found, top_k, show))
    echo(f"Wrote {rows:,} rows for {len(found.user_ids):,} users to {out}.")


def vectors(
    folder: Folder,
    out: Annotated[Path, Option(metavar="FILE", help="Ends in .parquet.")],
    version: Version = None,
    store: StoreLocation = None,
    channel: Channel = None,
    plugin: Plugins = None,
) -> None:
    """Write a version's item vectors."""
    from ...models.training.progress import progress_display
    from ..releases.bulk import item_vectors
    from ..releases.tables import write_table

    with _as_served(folder, version, "cpu", store, channel, plugin) as (lineup, opened):
        refuse_overwriting(out, [*own_files(opened), *version_folders(folder)])
        ranker = lineup.main.ranker
        if not ranker.model.stages.ranks_by_network:
            echo("Warning: these vectors gained this version nothing, so it ranks without them.", err=True)
        with progress_display(True) as show:
            rows = write_table(out, item_vectors(ranker.model, show), [".parquet"], private=False)
    echo(f"Wrote {rows:,} vectors of version {ranker.version} to {out}.")


@contextmanager
def _as_served(
    folder: Path,
    version: int | None,
    device: str,
    location: str | None,
    channel: str | None,
    plugins: Plugins,
) -> Iterator[tuple[Lineup, Store]]:
    from ...models.networks.architectures import import_plugins
    from ...models.threads import respect_cpu_limit
    from ..engine.lineup import Lineup

    import_plugins(plugins or ())
    respect_cpu_limit()
    location = find_location(location, folder)
    options = ServeOptions(
        folder, version, device=device, history_cache_mb=0, store=location, channel=channel
    )
    with closing(open_store(location, folder)) as store:
        pin = Pins(store, folder, channel).read_to_choose() if version is None else UNPINNED
        lineup = Lineup.first(options, pin, store)
        try:
            for served in lineup.members.values():
                served.catch_up()
            yield lineup, store
        finally:
            for served in lineup.members.values():
                served.close()
