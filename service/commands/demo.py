"""`jagrank demo`."""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option, echo

from ..options import ServeOptions
from .news import write_news
from .reports.text import report_as_text
from .serving import Host, Port
from .shop import ITEMS, write_shop

_EPOCHS, _READERS = 4, 600
_NEWS_COLUMNS = {
    "label": "clicked",
    "slate_col": "impression_id",
    "position_col": "position",
    "context": "device",
}
_EXAMPLES = {
    "shop": {"history": ["pro-tent-green", {"item": "pro-tent-blue", "action": "purchase"}], "top_k": 3},
    "news": {"user": "reader-1", "context": {"device": "phone"}, "top_k": 3},
}


def demo(
    site: Annotated[
        Literal["shop", "news"], Option(help="A shop's log has events, and a news site's has impressions.")
    ] = "shop",
    host: Host = ServeOptions.host,
    port: Port = ServeOptions.port,
) -> None:
    """Simulate a site, train on it, and serve the result."""
    from ...models import train
    from ..http import server
    from ..http.accepting import listen

    def invite(url: str) -> None:
        echo(f"\nThe site is simulated, and so are its quality figures. Open {url} or try:\n")
        echo(f"  curl {url}/v1/rank -d '{json.dumps(_EXAMPLES[site])}'\n\nCtrl-C stops the server.")

    listen(host, port).close()  # fail now, and not after training
    with tempfile.TemporaryDirectory(prefix="jagrank-demo-") as scratch:
        echo(f"Simulating a {site} site, and training on its log. The first run also compiles the kernels.")
        flags: dict[str, Any] = {"out": (folder := Path(scratch, "model")), "epochs": _EPOCHS}
        if site == "shop":
            (log, items), cache_rows = write_shop(Path(scratch)), len(ITEMS) // 2
        else:
            (log, items, users), cache_rows = write_news(Path(scratch), _READERS), None
            flags |= _NEWS_COLUMNS | {"users": users}
        with train(log, items=items, **flags) as ranker:
            echo(report_as_text(ranker.version, ranker.report))
        server.serve(ServeOptions(folder, host=host, port=port, cache_rows=cache_rows), invite)
