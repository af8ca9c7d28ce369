"""A real Prometheus on loopback, with the project's own configuration."""

import math
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from tests.servers import Client, free_port, program

DEPLOY = Path(__file__).parents[2] / "deploy"


@contextmanager
def scraping(targets, folder):
    """Gives a function from a query to its finite values."""
    config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = config["global"]["evaluation_interval"] = "1s"
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]

    def query(expression):
        with suppress(httpx.ConnectError):
            if (reply := client.get("/api/v1/query", params={"query": expression})).status_code != 503:
                assert reply.status_code == 200, reply.text
                values = (float(series["value"][1]) for series in reply.json()["data"]["result"])
                return list(filter(math.isfinite, values))
        return []  # it is still starting

    with (
        Client(f"http://{address}") as client,
        subprocess.Popen([program("prometheus"), *flags], cwd=folder, stderr=subprocess.DEVNULL) as process,
    ):
        try:
            yield query
        finally:
            process.kill()
