"""`jagrank demo`."""

import json
import tempfile
from pathlib import Path

from typer import echo

from ..options import ServeOptions
from .reports.text import report_as_text
from .serving import Host, Port
from .shop import ITEMS, write_shop

_EPOCHS = 4
_REQUEST = {"history": ["pro-tent-green", {"item": "pro-tent-blue", "action": "purchase"}], "top_k": 3}


def demo(host: Host = ServeOptions.host, port: Port = ServeOptions.port) -> None:
    """Simulate a shop, train on it, and serve the result."""
    from ...models import train
    from ..http import server
    from ..http.accepting import listen

    def invite(url: str) -> None:
        echo(f"\nThe shop is simulated, and so is its quality figure. Open {url} or try:\n")
        echo(f"  curl {url}/v1/rank -d '{json.dumps(_REQUEST)}'\n\nCtrl-C stops the server.")

    listen(host, port).close()  # fail now, and not after training
    with tempfile.TemporaryDirectory(prefix="jagrank-demo-") as scratch:
        echo("Simulating a shop, and training on its log. The first run also compiles the kernels.")
        (log, items), folder = write_shop(Path(scratch)), Path(scratch, "model")
        with train(log, folder, items, epochs=_EPOCHS) as ranker:
            echo(report_as_text(ranker.version, ranker.report))
        server.serve(ServeOptions(folder, host=host, port=port, cache_rows=len(ITEMS) // 2), invite)
