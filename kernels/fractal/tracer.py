"""Tracing a program into the graph. Each body runs once, on an element at a symbolic index."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor, fx

from . import indexing
from .elements import Body, Element, List, check_floats, check_truth, each, not_a_list, not_an_element
from .graph import CompileError, Graph, Levels, Node, Spec, hold, is_kind, is_op, length, levels, loops, spec
from .leaves import Leaf, Recorder
from .operators import running_on


class Parameter(NamedTuple):
    """All that a trace knows of an argument."""

    depth: int  # 0 for a lone number, 1 for a tensor, 2 for a Jagged, ...
    leaf: Spec


@dataclass(frozen=True, eq=False)
class Traced:
    """The list [element for level in range(length(level))]. Its leaves are nodes."""

    level: Node
    element: Element

    def _refuse(self, *_: Any) -> NoReturn:
        raise CompileError(
            "a Python loop, len(), index or truth test on a list would fix its length; "
            "use fractal.map, fractal.fold or fractal.gather"
        )

    __iter__ = __len__ = __getitem__ = __bool__ = _refuse

    @classmethod
    def __torch_function__(cls, func: Any, *_: Any, **__: Any) -> NoReturn:
        raise CompileError(
            f"{func.__name__} was given a list, not a leaf; use fractal.map. "
            "A tensor argument is a list along its first axis, so capture weights instead of passing them"
        )


def trace(program: Body, parameters: Sequence[Parameter], names: Sequence[str]) -> tuple[Graph, Element]:
    """The graph, and the program's result with each part replaced by its place in the `result` node."""
    tracer = Tracer()
    arguments = [tracer.argument(*pair) for pair in zip(names, parameters, strict=True)]
    with torch.inference_mode(), torch.enable_grad(), tracer.recorder, running_on(tracer):
        result = _nodes(tracer.recorder, program(*map(_leaves, arguments)))
    parts: list[tuple[Node, Levels]] = []

    def number(node: Node, nesting: Levels) -> int:
        parts.append((node, nesting))
        return len(parts) - 1

    shape = _visit(number, tracer.substitute(result, {}), keep_lists=False)
    graph = tracer.graph
    graph.add("result", *parts)
    _free_indices(graph)
    _share_zipped_lengths(graph)
    return graph, shape


class Tracer:
    def __init__(self) -> None:
        self.graph = Graph()
        self.recorder = Recorder(self.graph)
        self._levels: dict[tuple[Node, int], Node] = {}
        self._slots = 0

    def argument(self, name: str, parameter: Parameter, outer: Levels = ()) -> Element:
        """Takes a slot for each level's lengths, then one for the leaves."""
        slot, self._slots = self._slots, self._slots + 1
        if len(outer) == parameter.depth:
            return self.graph.add("argument", slot, outer, name, leaf=parameter.leaf, name=name)
        with self._over(self.graph.add("argument", slot, outer, name)) as level:
            return Traced(level, self.argument(name, parameter, (*outer, level)))

    def map(self, body: Body, xs: List) -> Traced:
        xs = self._as_list(xs)
        with self._over(length(xs.level)) as level:
            return Traced(level, _nodes(self.recorder, body(_leaves(self._get(xs, level)))))

    def scan(self, step: Body, xs: List, initial: Element) -> tuple[Traced, Element]:
        xs, add, initial = self._as_list(xs), self.graph.add, _nodes(self.recorder, initial)
        updates: dict[Node, Node] = {}
        with self._over(length(xs.level)) as level:
            initial = self.substitute(initial, {})
            loop = add("loop", (level,), scope=self.recorder.scope)
            state = _visit(lambda x, lists: add("carry", loop, level, x, lists, leaf=spec(x)), initial)
            with self._inside(loop):
                result = step(_leaves(state), _leaves(self._get(xs, level)))
                self._pair_up(state, _nodes(self.recorder, result), updates)
        carries = tuple(updates)
        scan = add("scan", loop, carries, tuple(updates.values()))

        def results(kind: str) -> Element:
            return _visit(lambda carry, _: add(kind, scan, carries.index(carry), leaf=spec(carry)), state)

        return Traced(level, results("states")), _leaves(results("last"))

    def _pair_up(self, old: Element, new: Element, updates: dict[Node, Node]) -> None:
        if isinstance(old, tuple):
            each(lambda a, b: self._pair_up(a, b, updates), old, new)
        elif isinstance(old, Traced) and isinstance(new, Traced):
            self.graph.add("check", indexing.keeps_length, length(old.level), length(new.level))
            with self._inside(old.level):
                self._pair_up(old.element, self._get(new, old.level), updates)
        elif isinstance(old, fx.Node) and isinstance(new, fx.Node) and spec(old) == spec(new):
            updates[old] = new
        else:
            raise CompileError(f"a scan's state must keep its type, but {_type(old)} became {_type(new)}")

    def reduce(self, how: str, xs: List) -> Tensor:
        value, level = self._floats("reduce", xs)
        return Leaf(self.graph.add("reduce", value, level, how, leaf=spec(value)))

    def softmax(self, xs: List) -> Traced:
        value, level = self._floats("softmax", xs)
        return Traced(level, self.graph.add("softmax", value, level, leaf=spec(value)))

    def _floats(self, operator: str, xs: List) -> tuple[Node, Node]:
        xs = self.map(lambda x: check_floats(operator, x), xs)
        return xs.element, xs.level

    def filter(self, keep: Body, xs: List) -> Traced:
        def once_or_never(x: Element) -> Traced:
            with self._over(self._integer("filter", check_truth(keep(x)))) as level:
                return Traced(level, self.substitute(_nodes(self.recorder, x), {}))

        return self.flatten(self.map(once_or_never, xs))

    def zip(self, lists: tuple[List, ...]) -> Traced:
        first, *others = columns = [self._as_list(xs) for xs in lists]
        for other in others:
            self.graph.add("check", indexing.same_length, length(first.level), length(other.level))
        with self._over(length(first.level)) as level:
            return Traced(level, tuple(self._get(column, level) for column in columns))

    def slice(self, xs: List, start: int | Tensor | None, stop: int | Tensor | None) -> Traced:
        xs = self._as_list(xs)
        end = size = length(xs.level)
        if stop is not None:
            end = self._index(indexing.clamp, self._integer("slice", stop), size)
        if start is None or (isinstance(start, int) and start == 0):
            return self._view(xs, end, lambda level: level)
        first = self._index(indexing.clamp, self._integer("slice", start), size)
        count = self._index(indexing.distance, first, end)
        return self._view(xs, count, lambda level: self._index(np.add, first, level))

    def stride(self, xs: List, step: int) -> Traced:
        xs = self._as_list(xs)
        count = self._index(indexing.count_windows, length(xs.level), 1, step)
        return self._view(xs, count, lambda level: self._index(np.multiply, level, step))

    def window(self, xs: List, size: int, step: int) -> Traced:
        xs = self._as_list(xs)
        with self._over(self._index(indexing.count_windows, length(xs.level), size, step)) as outer:
            start, count = self._index(np.multiply, outer, step), self.graph.add("number", size)
            return Traced(outer, self._view(xs, count, lambda inner: self._index(np.add, start, inner)))

    def pick(self, xs: List, index: int | Tensor) -> Element:
        xs, position = self._as_list(xs), self._integer("gather", index)
        # The check stays inside the open levels: where one of them is empty, a bad index is never used.
        checked = self.graph.add("index", indexing.within, position, length(xs.level), scope=self._open())
        return _leaves(self._get(xs, checked))

    def flatten(self, xss: List) -> Traced:
        xss = self.map(lambda xs: self.substitute(self._as_list(xs), {}), xss)
        outer, inner = xss.level, xss.element.level
        with self._over(self.graph.add("total", length(inner), outer)) as level:
            origins = [self.graph.add("origin", level, outer, inner, k) for k in (0, 1)]
            return Traced(level, self.substitute(xss.element.element, {outer: origins[0], inner: origins[1]}))

    def substitute(self, element: Element, moved: dict[Node, Node]) -> Element:
        """`element` at other indices. The lists in it get levels that lie inside the open ones."""
        if isinstance(element, tuple):
            return each(lambda member: self.substitute(member, moved), element)
        if not isinstance(element, Traced):
            return self.graph.at(element, moved)
        with self._over(self.graph.at(length(element.level), moved)) as level:
            return Traced(level, self.substitute(element.element, moved | {element.level: level}))

    def _get(self, xs: Traced, index: Node) -> Element:
        return self.substitute(xs.element, {xs.level: index})

    def _view(self, xs: Traced, count: Node, source: Callable[[Node], Node]) -> Traced:
        with self._over(count) as level:
            return Traced(level, self._get(xs, source(level)))

    def _as_list(self, xs: List) -> Traced:
        if isinstance(xs, Traced):
            return xs
        if not isinstance(xs, Tensor) or xs.ndim == 0:
            raise not_a_list(xs)
        node = _nodes(self.recorder, xs)
        with self._over(self.graph.add("number", xs.shape[0])) as level:
            leaf = spec(node)._replace(shape=xs.shape[1:])
            return Traced(level, self.graph.add("unstack", node, level, leaf=leaf))

    def _integer(self, operator: str, value: int | Tensor) -> Node:
        if isinstance(value, Tensor):
            return self.graph.add("host", self.recorder.node_of(value), operator)
        return self.graph.add("number", value)

    def _index(self, function: Callable[..., Any], *integers: Node | int) -> Node:
        nodes = [self.graph.add("number", x) if isinstance(x, int) else x for x in integers]
        return self.graph.add("index", function, *nodes)

    def _open(self) -> Levels:
        return tuple(node for node in self.recorder.scope if is_kind(node, "level"))

    @contextmanager
    def _over(self, count: Node) -> Iterator[Node]:
        key = count, len(self._open())
        if key not in self._levels:
            self._levels[key] = self.graph.add("level", *key, name="ijklmn"[min(key[1], 5)])
        with self._inside(self._levels[key]):
            yield self._levels[key]

    @contextmanager
    def _inside(self, node: Node) -> Iterator[None]:
        outer = self.recorder.scope
        self.recorder.scope = (*outer, node)
        try:
            yield
        finally:
            self.recorder.scope = outer


def _leaves(element: Element) -> Element:
    """An element as a body sees it."""
    return each(lambda member: member if isinstance(member, Traced) else Leaf(member), element)


def _nodes(recorder: Recorder, element: Element) -> Element:
    """The inverse of `_leaves`."""
    if isinstance(element, tuple):
        return each(lambda member: _nodes(recorder, member), element)
    if isinstance(element, Traced):
        return element
    if not isinstance(element, Tensor):
        raise not_an_element(element)
    if isinstance(element, Leaf):
        element.owner = None
    return recorder.node_of(element)


def _visit(
    function: Callable[[Node, Levels], Any], element: Element, lists: Levels = (), keep_lists: bool = True
) -> Element:
    """Replace each node by `function` of it and of the levels of the lists around it."""
    if isinstance(element, tuple):
        return each(lambda member: _visit(function, member, lists, keep_lists), element)
    if not isinstance(element, Traced):
        return function(element, lists)
    inner = _visit(function, element.element, (*lists, element.level), keep_lists)
    return Traced(element.level, inner) if keep_lists else inner


def _type(element: Element) -> str:
    if isinstance(element, fx.Node):
        return f"{spec(element)} on {spec(element).device}"
    return "a list" if isinstance(element, Traced) else "a tuple"


def _free_indices(graph: Graph) -> None:
    """All lengths and indices are worked out ahead of the scans that use them, so none may need a state."""
    needed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in needed or is_kind(node, "host"):
            if is_op(node) or is_kind(node, "loop"):
                hold(node, ())
            needed.update(node.all_input_nodes)
    graph.settle()
    for node in graph.nodes:
        if is_kind(node, "host") and loops(node):
            raise CompileError(f"inside a scan, {node.args[1]} cannot depend on that scan's state")


def _share_zipped_lengths(graph: Graph) -> None:
    """Arguments that are zipped have equal lengths, so one level can serve both."""
    for check in graph.nodes:
        if is_kind(check, "check") and check in graph.fx.nodes:
            pair = check.args[1:]
            if pair[0] is pair[1]:
                graph.fx.erase_node(check)
            elif all(is_kind(node, "argument") for node in pair) and levels(pair[0]) == levels(pair[1]):
                first, second = sorted(pair)
                second.replace_all_uses_with(first, lambda user, check=check: user is not check)
                second.append(check)  # before anything relies on it
                graph.settle()
    graph.settle()
