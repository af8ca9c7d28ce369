"""Draws p99 against QPS: `python -m benchmarks.serving.chart RESULTS.json CHART.svg`."""

import json
import sys
from pathlib import Path

from .over_http import P99_LIMIT_MS

_LABELS = {
    "jagrank": "jagrank",
    "fastapi-tuned": "FastAPI, a compiler and our JSON code",
    "fastapi": "FastAPI and a compiler",
    "litserve": "LitServe",
}


def draw(results: Path, chart: Path) -> None:
    from matplotlib.figure import Figure

    report = json.loads(results.read_text())
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots()
    for server, label in _LABELS.items():
        points = [
            row
            for row in report["rows"]
            if row["case"] == "curve-http/movielens-default" and row["server"] == server
        ]
        axes.plot(
            [point["qps"] for point in points], [point["p99_ms"] for point in points], "o-", label=label
        )
    axes.axhline(P99_LIMIT_MS, color="grey", linewidth=0.8, linestyle="--")
    axes.set(xlim=0, ylim=0, xlabel="requests a second, as connections are added", ylabel="p99 latency (ms)")
    axes.set_title(
        "The default MovieLens model and 100 candidates, on {threads} cores ({cpu})".format(
            **report["hardware"]
        )
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(chart)


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
