"""Draws a benchmark's speed-ups from its JSON: `python -m benchmarks.chart RESULTS.json CHART.svg`."""

import argparse
import json
import re
from pathlib import Path


def draw(results: Path, chart: Path, cases: str = "") -> None:
    """A group of bars for each case that matches the pattern `cases`, and a bar for each peer."""
    from matplotlib.figure import Figure

    report = json.loads(results.read_text())
    rows = [row for row in report["rows"] if "speedup" in row and re.search(cases, row["case"])]
    if not rows:
        raise ValueError(f"{results} has no timing rows whose case matches {cases!r}")
    groups, peers = (list(dict.fromkeys(row[field] for row in rows)) for field in ("case", "peer"))
    places = [index + groups.index(row["case"]) / 2 for index, row in enumerate(rows)]

    figure = Figure(figsize=(9, 1.4 + 0.18 * (places[-1] + 1)), layout="constrained")
    axes = figure.subplots()
    for peer in peers:
        own = [
            (place, row["speedup"]) for place, row in zip(places, rows, strict=True) if row["peer"] == peer
        ]
        speedups = [speedup for _, speedup in own]
        bars = axes.barh([place for place, _ in own], [x - 1 for x in speedups], left=1, label=peer)
        axes.bar_label(bars, [f"{x:.1f}x" for x in speedups], padding=3, fontsize=8)
    first_rows = [next(i for i, row in enumerate(rows) if row["case"] == case) for case in groups]
    axes.set_yticks([places[i] for i in first_rows], groups, fontsize=9)
    axes.invert_yaxis()
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.12, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    machine = report["hardware"]
    name = machine["gpu"] or f"{machine['cpu']}, {machine['threads']} threads, {machine['simd']}"
    axes.set_xlabel(f"the peer's median time over ours ({name})")
    figure.legend(loc="outside upper center", ncols=min(len(peers), 4), frameon=False)
    figure.savefig(chart)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description="Draw speed-ups.")
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path, help="an .svg or .png file")
    parser.add_argument("--cases", default="", metavar="PATTERN", help="draw only the cases that match")
    draw(**vars(parser.parse_args()))
