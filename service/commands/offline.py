"""`jagrank rank`."""

import json
import sys
from itertools import tee
from typing import Annotated

from typer import Argument, Exit, FileBinaryRead, Option, echo

from ...models.errors import RequestError
from .training import Device, Folder, Plugins


def rank(
    folder: Folder,
    requests: Annotated[
        FileBinaryRead, Argument(help="JSON Lines of /v1/rank requests, or - for standard input.")
    ],
    version: Annotated[int | None, Option(help="By default, the newest.")] = None,
    device: Device = "auto",
    store: Annotated[str | None, Option(help="Where to find a request's `user`, and live counts.")] = None,
    plugin: Plugins = None,
) -> None:
    """Rank offline: one request a line in, one reply a line out. A bad line gets an error in its place."""
    from ...models.networks.architectures import import_plugins
    from ...models.ranker import Ranker
    from ...models.scoring.resolve import Job
    from ...models.threads import respect_cpu_limit
    from ..engine.follower import Follower
    from ..stores import open_store
    from ..wire.bodies import read_request

    import_plugins(plugin or ())
    respect_cpu_limit()
    ranker, histories = Ranker.load(folder, version=version, device=device), open_store(store, folder)
    if ranker.counters:
        Follower(ranker, histories).catch_up()

    def resolve(line: bytes) -> Job | RequestError:
        try:
            request = read_request(line)
            if request.user and not ranker.counters:
                request = request._replace(history=request.history.after(histories.history(request.user)))
            return ranker.resolve(request)
        except RequestError as error:
            return error

    jobs, ahead = tee((number, resolve(line)) for number, line in enumerate(requests, 1) if line.strip())
    scores, failed = ranker.scorer.score_all(job.query for _, job in ahead if isinstance(job, Job)), False
    for number, job in jobs:
        if isinstance(job, Job):
            reply = ranker.answer_as_json(job, next(scores))
        else:
            echo(f"Error: line {number}: {job}", err=True)
            reply, failed = json.dumps({"error": str(job)}).encode(), True
        sys.stdout.buffer.write(reply + b"\n")
    histories.close()
    raise Exit(int(failed))
