"""Turning operators on one leaf into a Python function on flat batches of leaves.

Common operators have a direct rule, which costs nothing at run time. `torch.func.vmap` batches the rest.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.node import map_arg

from .feeds import Form
from .graph import CompileError, Node, aten, is_kind, operands, options, spec

_ALSO_POINTWISE = ("_to_copy", "alias", "detach", "rsub")
_ALONG_AXES = ("slice", "select", "cat", "stack", "sum", "mean", "amax", "amin", "_softmax", "cumsum")
_COMMUTATIVE = ("add", "mul")
_VMAP_KEYS = ("FuncTorchBatched", "FuncTorchBatchedDecomposition", "CompositeImplicitAutograd")


def batch(
    ops: Sequence[Node], inputs: dict[Node, Form], outputs: Sequence[Node], in_place: bool
) -> Callable[..., tuple[Tensor, ...]]:
    """A function of the row count n and of `inputs`, each in its form, that gives `outputs` as [n, ...].

    in_place: overwrite a temporary with the result that uses it up. Autograd could not bear that.
    """
    code = _Code(inputs, set(ops) - set(outputs), in_place)
    for op in ops:
        code.add(op)
    code.graph.output(tuple(map(code.full, outputs)))
    code.graph.eliminate_dead_code()
    return fx.GraphModule({}, code.graph).forward


class _Code:
    def __init__(self, inputs: dict[Node, Form], temporaries: set[Node], in_place: bool) -> None:
        self.graph = fx.Graph()
        self.call, self.method = self.graph.call_function, self.graph.call_method
        self.count = self.graph.placeholder("n")
        self.values = {node: self.graph.placeholder(f"x{k}") for k, node in enumerate(inputs)}
        self.forms = dict(inputs)
        self.temporaries, self.in_place = temporaries, in_place
        self._spread: dict[Node, Node] = {}

    def add(self, op: Node) -> None:
        if all(self.forms[x] is Form.SHARED for x in operands(op)):
            self.forms[op], self.values[op] = Form.SHARED, self._as_written(op)
        else:
            self.forms[op], self.values[op] = Form.FULL, self._batched(op) or self._vmapped(op)

    def full(self, node: Node) -> Node:
        """[n, ...], whatever its form."""
        value, form = self.values[node], self.forms[node]
        if form is Form.FULL:
            return value
        if node not in self._spread:
            how = ("spread", (value,)) if form is Form.RUNS else ("expand", (value, self._shape(node)))
            self._spread[node] = self.method(*how)
        return self._spread[node]

    def _shape(self, node: Node) -> tuple[Any, ...]:
        return self.count, *spec(node).shape

    def _shared_or_full(self, node: Node) -> Node:
        return self.values[node] if self.forms[node] is Form.SHARED else self.full(node)

    def _as_written(self, op: Node) -> Node:
        if "pick" in op.kwargs:
            return self.call(_as_function(op), tuple(map(self._shared_or_full, operands(op))))
        return self.call(op.target, *map_arg((op.args, options(op)), self._shared_or_full))

    def _vmapped(self, op: Node) -> Node:
        if not any(
            torch._C._dispatch_has_kernel_for_dispatch_key(op.target.name(), key) for key in _VMAP_KEYS
        ):
            raise CompileError(f"torch.func.vmap has no rule for {_name(op)}, and would loop over the leaves")
        axes = tuple(None if self.forms[x] is Form.SHARED else 0 for x in operands(op))
        batched = torch.func.vmap(_as_function(op), axes)
        return self.call(batched, tuple(map(self._shared_or_full, operands(op))))

    def _batched(self, op: Node) -> Node | None:
        name, first = _name(op), op.args[0]
        varying = [x for x in operands(op) if self.forms[x] is not Form.SHARED]
        if "pick" in op.kwargs:
            return None
        if _is_pointwise(op):
            return self._addmm(op) or self._pointwise(op)
        if name == "matmul":
            return self._matmul(op)
        if name == "reshape":
            return self.method("reshape", (self.full(first), self._shape(op)))
        if name == "permute":
            return self.method("permute", (self.full(first), (0, *map(_past_batch, op.args[1]))))
        if name in _ALONG_AXES and all(map(_rank, operands(op))):
            return self._along_axes(op)
        if (name, varying) == ("layer_norm", [first]) or (name == "embedding" and first not in varying):
            return self._as_written(op)  # they take any leading axes
        return None

    def _pointwise(self, op: Node) -> Node:
        name, args, keywords = _name(op), list(op.args), options(op)
        plain = len(args) == len(operands(op)) == 2 and not keywords
        if plain and name in _COMMUTATIVE:
            args.sort(key=lambda x: (not self._is_spent(x, op), self.forms[x] is not Form.FULL))
        alike = all(spec(x).dtype == spec(op).dtype for x in operands(op))
        overwrite = self.in_place and alike and self._is_spent(args[0], op) and hasattr(Tensor, name + "_")
        method = name + "_" * overwrite
        onto_runs = (
            plain and alike and self.forms[args[0]] is not Form.SHARED and self.forms[args[1]] is Form.RUNS
        )
        if onto_runs and name in (*_COMMUTATIVE, "sub", "div") and _rank(args[0]) == _rank(args[1]):
            return self.method("combine", (self.values[args[1]], self.values[args[0]], method))
        arguments = map_arg((tuple(args), keywords), lambda x: self._aligned(x, op))
        # Torch's own functions parse their arguments faster than `torch.ops` does.
        function = getattr(torch, name, op.target)
        return self.method(method, *arguments) if overwrite else self.call(function, *arguments)

    def _aligned(self, x: Node, op: Node) -> Node:
        """An operand that broadcasts and promotes in a batch as it does in one leaf."""
        value, types = self._shared_or_full(x), {spec(x).dtype, spec(op).dtype}
        if _rank(x) == 0 and len(types) == 2 and torch.bool not in types:
            value = self.method("to", (value, spec(op).dtype))
        for _ in range(0 if self.forms[x] is Form.SHARED else _rank(op) - _rank(x)):
            value = self.method("unsqueeze", (value, 1))
        return value

    def _is_spent(self, x: Node, op: Node) -> bool:
        """Whether `x` is a fresh batch, of the result's type, that nothing reads after `op`."""
        if x not in self.temporaries or self.forms[x] is not Form.FULL or spec(x) != spec(op):
            return False
        fresh = _name(x) == "matmul" or (_is_pointwise(x) and not x.target.is_view)
        # A view reads `x` later on, and so does a product that `_addmm` puts off.
        done = (
            y in self.values and not y.target.is_view and _name(y) != "matmul" for y in x.users if y is not op
        )
        return fresh and all(done)

    def _addmm(self, op: Node) -> Node | None:
        if not is_kind(op, aten.add.Tensor) or options(op) or len(set(operands(op))) != 2 or _rank(op) != 1:
            return None
        for product, other in op.args, op.args[::-1]:
            if (
                is_kind(product, aten.matmul.default)
                and self._is_spent(product, op)
                and len(product.users) == 1
            ):
                x, matrix = product.args
                shared_matrix = self.forms[matrix] is Form.SHARED and _rank(matrix) == 2
                if shared_matrix and spec(other) == spec(op) and self.forms[other] is not Form.RUNS:
                    return self.call(torch.addmm, (self.values[other], self.full(x), self.values[matrix]))
        return None

    def _matmul(self, op: Node) -> Node | None:
        left, right = op.args
        if self.forms[right] is Form.SHARED and _rank(right) <= 2:
            return self.call(torch.matmul, (self.full(left), self.values[right]))
        if self.forms[right] is Form.RUNS and _rank(right) == 2 and spec(op).dtype.is_floating_point:
            return self.method("multiply", (self.values[right], self.full(left)))
        if _rank(left) == _rank(right) == 2:
            return self.call(torch.bmm, (self.full(left), self.full(right)))
        if _rank(left) == _rank(right) == 1:
            return self.call(torch.linalg.vecdot, (self.full(left), self.full(right)))
        return None

    def _along_axes(self, op: Node) -> Node | None:
        parameters = {parameter.name: parameter for parameter in op.target._schema.arguments}
        if "dim" not in parameters:
            return None
        (_, first), *rest = zip(parameters, op.args, strict=False)
        keywords = {"dim": parameters["dim"].default_value} | dict(rest) | options(op)
        if (axes := keywords["dim"]) in (None, []):
            return None
        keywords["dim"] = _past_batch(axes) if isinstance(axes, int) else list(map(_past_batch, axes))
        return self.call(op.target, (map_arg(first, self.full),), keywords)


def _as_function(op: Node) -> Callable[..., Tensor]:
    """The operator as a function of its operands alone."""
    target, arguments, pick = op.target, (op.args, options(op)), op.kwargs.get("pick")

    def on_leaves(*leaves: Tensor) -> Tensor:
        remaining = iter(leaves)
        args, kwargs = map_arg(arguments, lambda _: next(remaining))
        result = target(*args, **kwargs)
        return result if pick is None else result[pick]

    return on_leaves


def _name(op: Node) -> str:
    return op.target.overloadpacket.__name__


def _rank(node: Node) -> int:
    return len(spec(node).shape)


def _is_pointwise(op: Node) -> bool:
    return torch.Tag.pointwise in op.target.tags or _name(op) in _ALSO_POINTWISE


def _past_batch(axis: int) -> int:
    return axis + (axis >= 0)
