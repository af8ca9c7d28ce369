"""The command line: runs one benchmark, and prints its rows as they come."""

import argparse
import json
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import torch

from . import NAMES, Row, hardware

_WITH_CASES = "quality", "learning", "dislikes", "serving", "impressions", "releases", "catalogue", "fractal"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Run one benchmark.")
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the hardware and the rows here")
    parser.add_argument("--quick", action="store_true", help="toy sizes, only to check that it works")
    parser.add_argument(
        "--only", metavar="PATTERN", help=f"{', '.join(_WITH_CASES)}: run just the cases that match"
    )
    options = parser.parse_args(argv)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch finds none")
    if options.only and options.name not in _WITH_CASES:
        parser.error(f"--only is for {', '.join(_WITH_CASES)}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")

    device, rows = torch.device(options.device), []
    report = {"hardware": hardware.describe(device), "quick": options.quick, "rows": rows}
    print(_line(report["hardware"]))
    torch.manual_seed(0)
    choice = {"only": options.only} if options.only else {}
    for row in import_module(f".{options.name}", __package__).run(device, options.quick, **choice):
        if not rows or rows[-1]["case"] != row["case"]:
            print(f"\n{row['case']}")
        print(f"  {_line(row)}", flush=True)
        rows.append(row)
        if options.json:  # after every row, so that a run cut short keeps what it measured
            options.json.write_text(json.dumps(report, indent=1) + "\n")


def _line(row: Row) -> str:
    shown = {name: value for name, value in row.items() if name != "case" and not name.endswith("_quantiles")}
    return "  ".join(
        f"{name}={x:.4g}" if isinstance(x, float) else f"{name}={x}" for name, x in shown.items()
    )


if __name__ == "__main__":
    main()
