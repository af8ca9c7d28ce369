"""The live catalogue: new items, rules, and a million items beside the last release."""

import re
import shutil
import sys
from collections.abc import Iterator
from functools import partial

import torch

from .. import Row
from ..datasets import TEXT_MODEL, find
from . import beauty, indexes, million


def run(device: torch.device, quick: bool = False, only: str = "") -> Iterator[Row]:
    """Always on the CPU."""
    cases = {
        "new-items/words": beauty.new_items,
        "new-items/text": partial(beauty.new_items, text_model=TEXT_MODEL),
        "own-events": beauty.own_events,
        "explanations": beauty.explanations,
        "rules/in-process": beauty.rules,
        "rules/http": beauty.rules_over_http,
        "million/rates": million.rates,
        "million/light": million.light_beside_heavy,
        "million/updates": million.updates,
        "million/search": million.search,
        "stored-user": million.stored_user,
        "libraries": indexes.race,
    }
    for case, measure in cases.items():
        if case.startswith("million") and not shutil.which("wrk"):
            print(f"Skipping {case}: it needs the program wrk.", file=sys.stderr)
        elif re.search(only, case) and find("beauty"):
            yield from ({"case": case} | row for row in measure(quick))
