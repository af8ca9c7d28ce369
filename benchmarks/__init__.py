"""Ours beside its peers: `python -m benchmarks NAME`. The product never imports this package.

A benchmark is a module or package so named, with `run(device: torch.device, quick: bool) -> Iterable[Row]`.
`quick` asks for toy sizes: it shows that the benchmark works, and its figures mean nothing.
"""

from typing import Any

NAMES = (
    "attention",
    "interaction",
    "cache",
    "fractal",
    "quality",
    "learning",
    "dislikes",
    "serving",
    "gpu_serving",
    "impressions",
    "logs",
    "releases",
    "catalogue",
)

# One JSON object of results, with a `case`. A timing row also has `peer` and `speedup`.
Row = dict[str, Any]
