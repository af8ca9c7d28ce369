"""What the user file and the item file say. A user's stored attributes come first."""

from typing import Any

import numpy as np

from .....kernels.jit import subroutine
from ..layout import Fixed, Layout
from ..state import State
from .visit import Visit, place_of


def names(layout: Layout) -> list[str]:
    return [f"user's {name}" for name in layout.user_features] + [f"item's {x}" for x in layout.item_features]


@subroutine
def read(out: Any, state: State, fixed: Fixed, visit: Visit) -> None:
    user = fixed.user_features[place_of(fixed.user_keys, visit.user)]
    for candidate in range(len(out)):
        item = fixed.item_features[visit.rows[candidate]]  # UNKNOWN is the last row
        for at in range(len(user)):
            is_stored = at < len(visit.features) and not np.isnan(visit.features[at])
            out[candidate, at] = visit.features[at] if is_stored else user[at]
        for at in range(len(item)):
            out[candidate, len(user) + at] = item[at]
