"""Running a plan on one call's arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..jagged import offsets_of
from . import segments
from .coarsening import Block, Step
from .elements import each
from .feeds import Pieces, cut_into_tiles
from .graph import Levels, Node, length, levels, moves, spec
from .plan import Plan
from .scans import run_scan
from .spaces import Lists, Space, Value
from .tensor import FractalTensor


def run(plan: Plan, inputs: Sequence[Any]) -> Any:
    """inputs: for each argument, the lengths at each level and then its leaves."""
    frame = Frame(plan, inputs, {}, Space())
    frame.run(plan.schedule[None])

    def pack(part: int) -> Any:
        node, nesting = plan.results[part]
        packed = frame.read(node, space := frame.space(nesting))
        while len(space.levels) > 1:
            packed, space = FractalTensor(packed, space.offsets), space.parent
        return packed if nesting else packed.squeeze(0)

    return each(pack, plan.result_shape)


class Frame:
    """Where a body runs: on everything, or, within a scan, on the `base` rows of one step."""

    def __init__(
        self, plan: Plan, inputs: Sequence[Any], values: dict[Node, Value], base: Space, outer: Any = None
    ) -> None:
        self.plan, self.inputs, self.values, self.base = plan, inputs, values, base
        self.views: dict[tuple[Any, ...], np.ndarray] = {}  # values seen through one view share its rows
        self._outer = outer
        self._spaces = {base.levels: base}

    def within(self, base: Space) -> Frame:
        return Frame(self.plan, self.inputs, self.values, base, self)

    def space(self, nest: Levels) -> Any:
        if nest not in self._spaces:
            if nest[: len(self.base.levels)] != self.base.levels:
                return self._outer.space(nest)
            parent = self.space(nest[:-1])
            self._spaces[nest] = Lists(parent, nest[-1], self.read(length(nest[-1]), parent))
        return self._spaces[nest]

    def read(self, node: Node, space: Space) -> Any:
        """[space.size, ...], the node's leaf or integer for each row of `space`."""
        if node.target == "level":
            return space.coordinate(node)
        if node.target == "number":
            return np.full(space.size, node.args[0], np.int64)
        return self.values[node].over(space)

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Block):
                self._run_block(step)
            elif step.target == "scan":
                run_scan(self, step)
            else:
                self.values[step] = _RUNNERS[step.target](self, step)

    def function(self, block: Block) -> Callable[..., tuple[Tensor, ...]]:
        return block.function(in_place=not torch.is_grad_enabled())

    def _run_block(self, block: Block) -> None:
        space = self.space(block.levels)
        if space.size == 0:
            specs = map(spec, block.outputs)
            results = [torch.empty((0, *x.shape), dtype=x.dtype, device=x.device) for x in specs]
        else:
            if self.plan.passes.coarsening or not isinstance(space, Lists):
                pieces = cut_into_tiles(space, block.tile)
            else:
                pieces = Pieces(space, np.unique(space.offsets))
            feeds = [pieces.feed(self.values[x], form) for x, form in block.inputs.items()]
            parts = list(map(self.function(block), pieces.sizes, *feeds))
            results = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
        for node, data in zip(block.outputs, results, strict=True):
            self.values[node] = Value(space, data)


def _argument(frame: Frame, node: Node) -> Value:
    return Value(frame.space(levels(node)), frame.inputs[node.args[0]])


def _constant(frame: Frame, node: Node) -> Value:
    return Value(frame.space(()), node.args[0].unsqueeze(0))


def _index(frame: Frame, node: Node) -> Value:
    function, *integers = node.args
    space = frame.space(levels(node))
    return Value(space, function(*[frame.read(integer, space) for integer in integers]))


def _host(frame: Frame, node: Node) -> Value:
    space = frame.space(levels(node))
    return Value(space, frame.read(node.args[0], space).cpu().numpy().astype(np.int64))


def _at(frame: Frame, node: Node) -> Value:
    source, space = frame.values[node.args[0]], frame.space(levels(node))
    if (key := (source.space, *node.args[1:])) not in frame.views:
        moved = {level: frame.read(index, space) for level, index in moves(node).items()}
        frame.views[key] = space.locate(source.space, moved)
    rows = frame.views[key]
    view = Value(space, source.data, rows if source.places is None else source.places[rows])
    return view if frame.plan.passes.access else Value(space, view.over(space))


def _unstack(frame: Frame, node: Node) -> Value:
    space = frame.space(levels(node))
    return Value(space, frame.read(node.args[0], space.parent).flatten(0, 1))


def _total(frame: Frame, node: Node) -> Value:
    lengths, level = node.args
    lists = frame.space((*levels(node), level))
    return Value(lists.parent, np.diff(offsets_of(frame.read(lengths, lists))[lists.offsets]))


def _origin(frame: Frame, node: Node) -> Value:
    _, outer, inner, k = node.args
    nested = frame.space((*levels(node)[:-1], outer, inner))
    return Value(frame.space(levels(node)), nested.coordinate((outer, inner)[k]))


_RUNNERS: dict[str, Callable[[Frame, Node], Value]] = {
    "argument": _argument,
    "constant": _constant,
    "index": _index,
    "check": _index,
    "host": _host,
    "at": _at,
    "unstack": _unstack,
    "total": _total,
    "origin": _origin,
    "reduce": segments.reduce,
    "softmax": segments.softmax,
    "attention": segments.attention,
    "weighted_sum": segments.weighted_sum,
    "pair_dot": segments.pair_dot,
}
