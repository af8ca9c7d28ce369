"""The nested dependence graph (the paper's ETDG), held in a `torch.fx.Graph`.

A *level* is a loop index. Every node stands for one leaf or one integer, and records the levels that it
varies over and the scans whose state it depends on. The nesting follows from those two facts, so moving a
value to another loop never moves a node. Besides torch operators on leaves, there are these kinds of node:

    level(length, depth)            0, 1, ... length - 1; loops of one length and depth share a level
    argument(slot, levels, name)    an argument's leaves, or the lengths of its lists
    constant(tensor), number(n)     a captured tensor; an integer
    index(function, *integers)      arithmetic on the host;  check(function, *integers) may only raise
    host(leaf, operator)            an integer leaf, brought to the host
    at(value, levels, indices)      `value` with those levels set to those indices: every view is one of these
    unstack(leaf, level)            a leaf's first axis, as a level
    total(length, level)            the length of a flattened list
    origin(level, outer, inner, k)  where its element came from: the outer index if k is 0, else the inner
    reduce(value, level, how), softmax(value, level)
    loop(levels)                    opens a scan, along one level or, as a wavefront, several
    carry(loop, level, initial, list_levels)    the state before a step along `level`
    scan(loop, carries, updates)    closes it;  states(scan, k) and last(scan, k) are its results

The access pass adds `attention`, `pair_dot` and `weighted_sum`.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, fx
from torch.fx.node import map_arg

Node: TypeAlias = Any  # an fx.Node, whose arguments have a different shape for each kind
Levels: TypeAlias = tuple[Node, ...]
Notes: TypeAlias = dict[str, list[str]]  # what a pass did, and to which nodes
aten: Any = torch.ops.aten

_PURE_STRUCTURE = ("level", "number", "index", "check", "host", "at", "unstack", "total", "origin")


class CompileError(Exception):
    """A program uses a construct that cannot be compiled."""


class Spec(NamedTuple):
    """The type of a leaf."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    def __str__(self) -> str:
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}"


def levels(node: Node) -> Levels:
    """What it varies over, outermost first."""
    return node.meta["levels"]


def loops(node: Node) -> tuple[Node, ...]:
    """The scans in whose steps it must run, outermost first."""
    return node.meta["loops"]


def spec(node: Node) -> Spec:
    return node.meta["spec"]


def length(level: Node) -> Node:
    return level.args[0]


def depth(level: Node) -> int:
    return level.args[1]


def moves(view: Node) -> dict[Node, Node]:
    """An `at` node's index for each level that it sets."""
    return dict(zip(view.args[1], view.args[2], strict=True))


def is_kind(node: object, *targets: object) -> bool:
    return isinstance(node, fx.Node) and node.target in targets


def is_op(node: Node) -> bool:
    return node.op == "call_function"


def operands(op: Node) -> list[Node]:
    """The leaves that a torch operator reads."""
    found: list[Node] = []
    map_arg((op.args, options(op)), found.append)
    return found


def options(op: Node) -> dict[str, Any]:
    """Its keyword arguments, less ours: the `scope` that holds it in place, and the result to `pick`."""
    return {name: value for name, value in op.kwargs.items() if name not in ("scope", "pick")}


def merged(groups: Iterable[Levels]) -> Levels:
    return tuple(sorted({level for group in groups for level in group}, key=depth))


def without(group: Levels, level: Node) -> Levels:
    return tuple(other for other in group if other is not level)


def closing(loop: Node) -> Node | None:
    """A loop's `scan` node, once its body has been traced."""
    return next((user for user in loop.users if is_kind(user, "scan")), None)


def fans_out(node: Node) -> bool:
    """Whether it is a view that shows the same elements again and again, as a window or a prefix does."""
    grows = is_kind(node, "at") and len(levels(node)) > len(levels(node.args[0]))
    return grows and not any(map(_is_selective, node.args[2]))


def repeats_over(node: Node, group: Levels) -> bool:
    return len(levels(node)) < len(group) or fans_out(node)


def _is_selective(index: Node) -> bool:
    """Whether it comes from a gather or a filter, which may skip most of a list."""
    if is_kind(index, "at"):
        return any(map(_is_selective, (index.args[0], *index.args[2])))
    if is_kind(index, "index"):
        return "scope" in index.kwargs or any(map(_is_selective, index.all_input_nodes))
    return is_kind(index, "origin")


def _infer_levels(node: Node) -> Levels:
    args = node.args
    inherited = merged(map(levels, node.all_input_nodes))
    match node.target:
        case "level":
            return (*inherited, node)
        case "at":
            moved = moves(node)
            return merged(levels(moved[level]) if level in moved else (level,) for level in levels(args[0]))
        case "reduce" | "total" | "weighted_sum":
            return without(inherited, args[1])
        case "attention":
            query, key, value, level, limit, _ = args
            keys = merged(map(levels, (key, value, level)))
            return merged([without(keys, level), levels(query), levels(limit)])
        case "origin" | "scan":
            return levels(args[0])
        case "loop":
            everything = merged([inherited, *map(levels, _state(node))])
            return tuple(level for level in everything if depth(level) <= depth(args[0][-1]))
        case "states":
            return levels(args[0].args[1][args[1]])
        case "last":
            carry = args[0].args[1][args[1]]
            return without(levels(carry), carry.args[1])
    return inherited


def _infer_loops(node: Node) -> tuple[Node, ...]:
    sources = node.all_input_nodes + (_state(node) if is_kind(node, "loop") else [])
    found = {loop for source in sources for loop in loops(source)}
    if is_kind(node, "loop"):
        found.add(node)
    if is_kind(node, "scan"):
        found.discard(node.args[0])
    return tuple(sorted(found, key=lambda loop: depth(loop.args[0][0])))


def _state(loop: Node) -> list[Node]:
    scan = closing(loop)
    return [*scan.args[1], *scan.args[2]] if scan else []


def _infer(node: Node) -> bool:
    """Update what a node depends on, and say whether that changed."""
    before = node.meta.get("levels"), node.meta.get("loops")
    node.meta.update(levels=_infer_levels(node), loops=_infer_loops(node))
    return before != (levels(node), loops(node))


def hold(node: Node, scope: tuple[Node, ...]) -> None:
    """Make `node` run inside these levels and loops, whether or not it depends on them."""
    node.update_kwarg("scope", scope)
    _infer(node)


def effective_moves(value: Node, moved: dict[Node, Node]) -> dict[Node, Node]:
    """`moved`, less the levels that `value` lacks and those that stay where they are."""
    kept: dict[Node, Node] = {}
    for level in levels(value):
        if level in moved and (moved[level] is not level or kept.keys() & levels(level)):
            kept[level] = moved[level]
    return kept


class Graph:
    def __init__(self) -> None:
        self.fx = fx.Graph()

    @property
    def nodes(self) -> list[Node]:
        return list(self.fx.nodes)

    def add(self, kind: str, *args: Any, leaf: Spec | None = None, name: str = "", **kwargs: Any) -> Node:
        node = self.fx.create_node("call_method", kind, args, kwargs, name or kind)
        node.meta["spec"] = leaf
        _infer(node)
        return node

    def op(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        """Add a torch operator on leaves."""
        node = self.fx.create_node("call_function", target, args, kwargs, target.overloadpacket.__name__)
        result = on_meta(target, args, options(node))
        result = result[kwargs["pick"]] if "pick" in kwargs else result
        devices = [spec(operand).device for operand in operands(node)]
        device = kwargs.get("device") or max(devices, key=lambda d: d.type != "cpu", default="cpu")
        node.meta["spec"] = Spec(result.shape, result.dtype, torch.device(device))
        _infer(node)
        return node

    def at(self, value: Node, moved: dict[Node, Node]) -> Node:
        if not (moved := effective_moves(value, moved)):
            return value
        if is_kind(value, "level"):
            return moved[value]
        if is_kind(value, "at"):
            composed = {level: self.at(index, moved) for level, index in moves(value).items()}
            return self.at(value.args[0], moved | composed)
        return self.add("at", value, tuple(moved), tuple(moved.values()), leaf=spec(value))

    def rewrite(self, rule: Callable[["Graph", Node], Node | None]) -> list[str]:
        """Replace nodes by what `rule` builds for them, until it builds nothing. Gives the replaced names."""
        replaced: list[str] = []
        while True:
            count = len(replaced)
            for node in self.nodes:
                _infer(node)
                with self.fx.inserting_before(node):
                    better = rule(self, node)
                if better is not None:
                    replaced.append(node.name)
                    self.replace(node, better)
            if len(replaced) == count:
                return replaced
            self.settle()

    def settle(self) -> None:
        """Drop dead and repeated nodes, and find the least that each node depends on."""
        while True:
            self.fx.eliminate_dead_code(lambda node: is_kind(node, "result", "check"))
            self._merge_equals()
            nodes = self.nodes
            for node in nodes:
                node.meta.update(levels=(), loops=())
            # A state depends on its own update, so one sweep is not enough.
            while sum(map(_infer, nodes)):
                pass
            if not sum(self._trim_view(node) for node in nodes if is_kind(node, "at")):
                return

    def replace(self, node: Node, other: Node) -> None:
        node.replace_all_uses_with(other)
        self.fx.erase_node(node)

    def _merge_equals(self) -> None:
        seen: dict[object, Node] = {}
        for node in self.nodes:
            if is_kind(node, *_PURE_STRUCTURE):
                first = seen.setdefault((node.target, node.args, *node.kwargs.items()), node)
                if first is not node:
                    self.replace(node, first)

    def _trim_view(self, view: Node) -> bool:
        before, moved = moves(view), effective_moves(view.args[0], moves(view))
        view.args = view.args[0], tuple(moved), tuple(moved.values())
        if not moved:
            self.replace(view, view.args[0])
        return moved != before


def on_meta(target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run an operator on tensors with no data, for the shapes and types of its results."""

    def empty(node: Node) -> Tensor:
        return torch.empty(spec(node).shape, dtype=spec(node).dtype, device="meta")

    args, kwargs = map_arg((args, kwargs), empty)
    return target(*args, **({**kwargs, "device": "meta"} if "device" in kwargs else kwargs))
