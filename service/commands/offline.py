"""`jagrank rank`."""

import sys
from itertools import islice
from typing import Annotated

from typer import Argument, Exit, FileBinaryRead, Option, echo

from ...models.errors import RequestError
from .training import Device, Folder

_LINES_AT_ONCE = 512


def rank(
    folder: Folder,
    requests: Annotated[
        FileBinaryRead, Argument(help="JSON Lines of /v1/rank requests, or - for standard input.")
    ],
    version: Annotated[int | None, Option(help="By default, the newest.")] = None,
    device: Device = "auto",
    store: Annotated[str | None, Option(help="Where to find a request's `user`.")] = None,
) -> None:
    """Rank offline: one request a line in, one reply a line out. A bad line gets an error in its place."""
    from pydantic_core import to_json

    from ...models.ranker import Job, Ranker
    from ...models.request import parse_request
    from ..exchange import parse_json
    from ..stores import open_store

    ranker, histories = Ranker.load(folder, version=version, device=device), open_store(store, folder)

    def resolve(line: bytes) -> Job | RequestError:
        try:
            request = parse_request(parse_json(line))
            return ranker.resolve(request.after(histories.history(request.user)) if request.user else request)
        except RequestError as error:
            return error

    lines, failed = ((number, line) for number, line in enumerate(requests, 1) if line.strip()), False
    while jobs := [(number, resolve(line)) for number, line in islice(lines, _LINES_AT_ONCE)]:
        scores = ranker.scorer.score_all([job.query for _, job in jobs if isinstance(job, Job)])
        for number, job in jobs:
            if isinstance(job, Job):
                reply = ranker.answer(job, next(scores)).to_dict()
            else:
                echo(f"Error: line {number}: {job}", err=True)
                reply, failed = {"error": str(job)}, True
            sys.stdout.buffer.write(to_json(reply) + b"\n")
        sys.stdout.flush()
    histories.close()
    raise Exit(int(failed))
