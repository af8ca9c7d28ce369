"""`jagrank demo`."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option, echo

from ...models.disk import scratch_folder
from ..options import ServeOptions, parse_workers
from .news import write_news
from .reports.text import report_as_text
from .serving import Host, Port, ServingDevice, WorkerCount
from .shop import ITEMS, write_shop
from .shop_search import COLUMNS, SearchShop, write_search_log

_EPOCHS, _SHOPPERS, _READERS, _SEARCHES = 3, 1_000, 600, 4_000
_NEWS_COLUMNS = {
    "label": "clicked",
    "slate_col": "impression_id",
    "position_col": "position",
    "context": "device",
}
_EXAMPLES = {
    "shop": {"history": ["pro-tent-green", {"item": "pro-tent-blue", "action": "purchase"}], "top_k": 3},
    "news": {"user": "reader-1", "context": {"device": "phone"}, "top_k": 3},
    "search": {"search": "red tennt", "candidates": [f"product-{n}" for n in range(12)], "top_k": 3},
}


def demo(
    site: Annotated[
        Literal["shop", "news", "search"],
        Option(help="A shop's log has events, a news site's impressions, and a search's queries."),
    ] = "shop",
    host: Host = ServeOptions.host,
    port: Port = ServeOptions.port,
    device: ServingDevice = "auto",
    workers: WorkerCount = "1",
) -> None:
    """Simulate a site, train on it, and serve the result."""
    from ...models.devices import choose_device
    from ...models.threads import respect_cpu_limit
    from ..http.accepting import listen
    from ..workers import launch, sizing

    def invite(url: str) -> None:
        echo(f"\nThe site is simulated, and so are its quality figures. Open {url} or try:\n")
        echo(f"  curl {url}/v1/rank -d '{json.dumps(_EXAMPLES[site])}'\n\nCtrl-C stops the server.")

    device = "cpu" if device == "auto" else device  # its models are too small to gain from a GPU
    count = sizing.count_workers(parse_workers(workers), device, Path())
    choose_device(device)  # these two fail now, and not after training
    listen(host, port).close()
    with scratch_folder() as scratch:
        echo(f"Simulating a {site} site, and training on its log. The first run also compiles the kernels.")
        folder = scratch / "model"
        if count == 1:
            _train(site, folder, device)
        else:  # workers cannot be forked from a process that has trained
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), respect_cpu_limit) as apart:
                apart.submit(_train, site, folder, device).result()
        cache_rows = len(ITEMS) // 2 if site == "shop" else None
        options = ServeOptions(folder, host=host, port=port, device=device, cache_rows=cache_rows)
        launch.serve(options, count, invite)


def _train(site: str, folder: Path, device: str) -> None:
    from ...models import train

    flags: dict[str, Any] = {"out": folder, "epochs": _EPOCHS, "effort": "quick", "device": device}
    if site == "shop":
        log, items = write_shop(folder.parent, _SHOPPERS)
    elif site == "search":
        log, items = write_search_log(folder.parent, SearchShop(_SHOPPERS), _SHOPPERS, _SEARCHES)
        flags |= COLUMNS
    else:
        log, items, users = write_news(folder.parent, _READERS)
        flags |= _NEWS_COLUMNS | {"users": users}
    with train(log, items=items, **flags) as ranker:
        echo(report_as_text(ranker.version, ranker.report))
