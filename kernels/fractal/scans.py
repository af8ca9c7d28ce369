"""Running a scan. Its cells are put in the order of time, so that each step is one slice of them."""

from collections.abc import Callable, Sequence
from itertools import pairwise, repeat
from sys import maxsize
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..jagged import offsets_of
from .coarsening import Block
from .feeds import Pieces
from .frame import Frame
from .graph import Node, length, levels, without
from .spaces import Lists, Space, Subset, Value, beside, inverse

Step = Callable[[Sequence[Any]], list[Tensor]]  # from the states before the next step to those after it
Part = tuple[list[Tensor], ndarray]  # leaves of a result, and the rows of its space that they fill


def run_scan(frame: Frame, scan: Node) -> None:
    """Fills in the `states` and `last` nodes that read the scan."""
    cells = frame.space(levels(scan))
    if len(scan.args[0].args[0]) > 1:
        frame.values.update(_wavefront(frame, scan, cells))
        return
    longest_first = (-cells.lengths).argsort(kind="stable")
    tiles = [step.tile for step in frame.plan.schedule[scan.args[0]] if isinstance(step, Block)]
    together = min(tiles, default=maxsize) if frame.plan.passes.reordering else 1
    groups = [longest_first[k : k + together] for k in range(0, len(longest_first) or 1, together)]
    runs = [_advance(frame, scan, cells, rows) for rows in groups]
    for result in scan.users:
        leaves = torch.cat([piece for run in runs for piece in run[result][0]])
        rows = np.concatenate([run[result][1] for run in runs])
        frame.values[result] = Value(frame.space(levels(result)), leaves, inverse(rows))


def _advance(frame: Frame, scan: Node, cells: Lists, order: ndarray) -> dict[Node, Part]:
    """Scan the lists in `order`, longest first: those that are still running are always a prefix of them."""
    lengths = cells.lengths[order]
    running = (-lengths).searchsorted(-np.arange(lengths.max(initial=0)))
    bounds, starts = offsets_of(running), cells.offsets[order]
    ranks = np.arange(bounds[-1]) - bounds[:-1].repeat(running)
    timeline = Subset(cells, starts[ranks] + np.arange(len(running)).repeat(running))

    carries, start = scan.args[1], frame.within(Subset(cells.parent, order))
    spaces = [start.space(without(levels(carry), carry.args[1])) for carry in carries]
    states = [frame.read(carry.args[2], space) for carry, space in zip(carries, spaces, strict=True)]
    sizes = zip(*(_rows_under(space, start.base, running).tolist() for space in spaces), strict=True)
    finished: list[list[Tensor]] = [[] for _ in carries]
    wanted = [result.args[1] for result in scan.users if result.target == "states"]
    history = {k: [states[k][:0]] for k in wanted}
    step = _stepper(frame, scan, timeline, bounds)
    for needed in sizes:
        for k, size in enumerate(needed):
            if (spare := states[k].shape[0] - size) > 0:
                states[k], done = states[k].split_with_sizes((size, spare))
                finished[k].append(done.clone())  # a view would keep the whole step alive
        states = step(states)
        for k, steps in history.items():
            steps.append(states[k])

    def part(result: Node) -> Part:
        k, target = result.args[1], frame.space(levels(result))
        if result.target == "last":
            return [states[k], *reversed(finished[k])], spaces[k].locate(target)
        return history[k], frame.within(timeline).space(levels(result)).locate(target)

    return {result: part(result) for result in scan.users}


def _rows_under(space: Any, base: Space, counts: ndarray) -> ndarray:
    """How many rows of `space` lie under the first `counts` rows of `base`: more, if the state is a list."""
    return counts if space is base else space.offsets[_rows_under(space.parent, base, counts)]


def _wavefront(frame: Frame, scan: Node, cells: Space) -> dict[Node, Value]:
    """A wave is all cells, of all rows, whose indices along the scanned levels have the same sum."""
    loop, carries, _ = scan.args
    indices = [cells.coordinate(level) for level in loop.args[0]]
    waves = np.add.reduce(indices)
    # Within a wave, cells of one outer step lie side by side, because they tend to share weights.
    timeline = Subset(cells, np.lexsort((indices[0], waves)))
    bounds, places = offsets_of(np.bincount(waves)), inverse(timeline.rows)
    step = _stepper(frame, scan, timeline, bounds)
    routes = [_router(frame, carry, timeline, bounds, places) for carry in carries]

    states = [frame.values[carry.args[2]].data[:0] for carry in carries]
    history = {result.args[1]: [states[result.args[1]]] for result in scan.users}
    for wave in range(len(bounds) - 1):
        states = step([route(wave, state) for route, state in zip(routes, states, strict=True)])
        for k, steps in history.items():
            steps.append(states[k])

    def value(result: Node) -> Value:
        every = Value(cells, torch.cat(history[result.args[1]]), places)
        return every if result.target == "states" else _last(frame, result, carries[result.args[1]], every)

    return {result: value(result) for result in scan.users}


def _router(
    frame: Frame, carry: Node, timeline: Subset, bounds: ndarray, places: ndarray
) -> Callable[[int, Tensor], Tensor]:
    """Gives each cell of a wave its state: that of its neighbour in the wave before, or the initial one."""
    if len(carry.users) == 1 or not timeline.size:  # no cell reads it
        return lambda _, before: before
    _, level, initial, _ = carry.args
    index, sizes = timeline.coordinate(level), np.diff(bounds)
    neighbours = places[timeline.locate(timeline.whole, {level: np.maximum(index - 1, 0)})]
    sources = np.where(index == 0, 0, neighbours - np.append(0, bounds)[:-2].repeat(sizes))
    edges = (index == 0).nonzero()[0]
    edge_counts = np.diff(edges.searchsorted(bounds))
    leaves = frame.read(initial, Subset(timeline, edges))
    routes, initials = beside(leaves, sources).split(sizes.tolist()), leaves.split(edge_counts.tolist())
    slots = beside(leaves, edges - bounds[:-1].repeat(edge_counts)).split(edge_counts.tolist())

    def route(wave: int, before: Tensor) -> Tensor:
        if wave == 0:
            return initials[0]
        state = before.index_select(0, routes[wave])
        return state.index_copy_(0, slots[wave], initials[wave]) if edge_counts[wave] else state

    return route


def _last(frame: Frame, result: Node, carry: Node, every: Value) -> Value:
    """The states at the end of a carry's level, or the initial ones where that level is empty."""
    _, level, initial, _ = carry.args
    cells, space = every.space, frame.space(levels(result))
    final = Subset(cells, (cells.coordinate(level) == frame.read(length(level), cells) - 1).nonzero()[0])
    leaves = frame.read(initial, space)
    return Value(space, leaves.index_copy(0, beside(leaves, final.locate(space)), every.over(final)))


def _stepper(frame: Frame, scan: Node, timeline: Subset, bounds: ndarray) -> Step:
    loop, carries, updates = scan.args
    body = frame.plan.schedule[loop]
    spans = pairwise(bounds.tolist())

    def general_step(states: Sequence[Any]) -> list[Tensor]:
        inner = frame.within(Subset(timeline.whole, timeline.rows[slice(*next(spans))]))
        spaces = [inner.space(levels(carry)) for carry in carries]
        inner.values.update(zip(carries, map(Value, spaces, states), strict=True))
        inner.run(body)
        return list(map(inner.read, updates, spaces))

    block = body[0] if len(body) == 1 else None
    if not isinstance(block, Block) or block.levels != levels(loop) or not timeline.size:
        return general_step
    if not set(updates) <= set(block.outputs) or any(carry.args[3] for carry in carries):
        return general_step

    # The usual case: the body is one block, and all that it reads is cut into steps beforehand.
    function, results = frame.function(block), list(map(block.outputs.index, updates))
    slots = [(slot, carries.index(x)) for slot, x in enumerate(block.inputs, 1) if x in carries]
    steps = Pieces(timeline, bounds)
    feeds = [
        repeat(None) if x in carries else steps.feed(frame.values[x], form)
        for x, form in block.inputs.items()
    ]
    columns = zip(steps.sizes, *feeds, strict=False)

    def flat_step(states: Sequence[Any]) -> list[Tensor]:
        arguments = list(next(columns))
        for slot, k in slots:
            arguments[slot] = states[k]
        outputs = function(*arguments)
        return [outputs[k] for k in results]

    return flat_step
