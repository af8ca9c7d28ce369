"""jagrank's commands and servers."""

import io
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from jagrank.models import train
from jagrank.service import Client
from jagrank.service.cli import app
from jagrank.service.commands.shop import write_shop

from ..serving.over_http import started


class Done(NamedTuple):
    status: int
    output: str
    seconds: float

    @property
    def json(self) -> Any:
        return json.loads(self.output)


def jagrank(*arguments: object, **keywords: object) -> Done:
    """In this process, so the time leaves out starting Python and importing torch."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in keywords.items()]
    with redirect_stdout(output := io.StringIO()), redirect_stderr(io.StringIO()):
        started = time.perf_counter()
        status = app([*map(str, arguments), *flags], standalone_mode=False)
    return Done(status or 0, output.getvalue(), time.perf_counter() - started)


def small_model(folder: Path, versions: int = 1) -> Path:
    log, items = write_shop(folder, 200)
    for seed in range(versions):
        train(log, folder / "model", items, epochs=1, seed=seed, device="cpu", progress=False).close()
    return folder / "model"


@contextmanager
def served(model: Path, *flags: object) -> Iterator[Client]:
    """A server in a process of its own. The client does not retry."""
    command = ["jagrank.service", "serve", model, "--port", "PORT", "--device", "cpu", *flags]
    with started(command, [b"{}"]) as server, server.running(), Client(server.url, retries=0) as client:
        yield client
