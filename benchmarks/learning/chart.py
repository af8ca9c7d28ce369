"""Draws NDCG@10 against processor time: `python -m benchmarks.learning.chart CHART.svg RESULTS.json ...`."""

import json
import sys
from pathlib import Path

_LABELS = {"jagrank": "jagrank: quick, and the default", "SASRec": "RecTools SASRec", "EASE": "RecTools EASE"}


def draw(chart: Path, *results: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for path in results for row in json.loads(path.read_text())["rows"]]
    logs, figure = list(dict.fromkeys(row["case"] for row in rows)), Figure((9, 3.4), layout="constrained")
    for axes, log in zip(figure.subplots(1, len(logs), squeeze=False)[0], logs, strict=True):
        for model, label in _LABELS.items():
            own = [row for row in rows if (row["case"], row["model"]) == (log, model)]
            axes.plot(
                [x["seconds"] for x in own], [x["ndcg@10"] for x in own], "o-", markersize=4, label=label
            )
        axes.set(title=log, xlim=0, ylim=0, xlabel="seconds of one core, without tuning", ylabel="NDCG@10")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(chart)


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
