"""Draws the rows that each policy copies: `python -m benchmarks.cache.chart RESULTS.json CHART.svg`."""

import argparse
import json
from pathlib import Path

import numpy as np

_POLICIES = {"lru": "LRU", "static": "static top-N", "ours": "jagrank", "belady": "Belady's optimum"}


def draw(results: Path, chart: Path) -> None:
    """A panel for each stream, and a group of bars for each size of cache."""
    from matplotlib.figure import Figure

    streams: dict[str, list[dict[str, float]]] = {}
    for row in json.loads(results.read_text())["rows"]:
        if "belady" in row:
            streams.setdefault(row["case"], []).append(row)
    if not streams:
        raise ValueError(
            f"{results} counts no copied rows; they come from `python -m benchmarks cache` on the CPU"
        )

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, len(streams), squeeze=False)[0]
    for axes, (case, rows) in zip(panels, streams.items(), strict=True):
        groups = np.arange(len(rows))
        for place, (policy, label) in enumerate(_POLICIES.items()):
            copied = [100 * row[policy] / row["ids"] for row in rows]
            bars = axes.bar(groups + 0.22 * (place - 1.5), copied, 0.2, label=label)
            axes.bar_label(bars, fmt="%.0f", fontsize=8)
        axes.set_xticks(groups, [f"{row['cache_share']:.0%} cache" for row in rows])
        axes.set_title(case, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("rows copied per 100 needed")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(chart)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cache.chart", description="Draw rows copied.")
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path, help="an .svg or .png file")
    draw(**vars(parser.parse_args()))
