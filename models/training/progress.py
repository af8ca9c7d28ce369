"""Showing how far a run has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str, float], None]  # what is going on, and the share of it that is done


@contextmanager
def progress_display(shown: bool) -> Iterator[Progress]:
    """A bar in a terminal or a notebook, and elsewhere a line for each stage."""
    from tqdm import tqdm  # its plain bar, as the notebook one needs widgets

    redraws, stage = sys.stderr.isatty() or "ipykernel" in sys.modules, ""
    layout = "{desc} |{bar:30}| {elapsed}"
    with tqdm(total=1, bar_format=layout, leave=False, miniters=0, disable=not (shown and redraws)) as bar:

        def show(label: str, done: float) -> None:
            nonlocal stage
            bar.update(done - bar.n)
            if shown and label != stage:
                bar.set_description_str(stage := label)
                if not redraws:
                    print(label, file=sys.stderr)

        yield show
