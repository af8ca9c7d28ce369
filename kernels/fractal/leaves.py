"""Recording the torch code in a program's bodies, as a small set of operators that the passes know."""

from typing import Any, NoReturn

import torch
from torch import Tensor, fx
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from .graph import CompileError, Graph, Node, Spec, aten, hold, is_kind, levels, loops, on_meta, spec

_MATMULS = ("matmul", "mm", "mv", "dot", "bmm")
_RESHAPES = ("view", "_unsafe_view", "unsqueeze", "squeeze")
_SPLITS = ("split", "unsafe_split", "split_with_sizes")
_FILLS = {"zeros_like": 0, "new_zeros": 0, "ones_like": 1, "new_ones": 1}
_KEPT_WHOLE = ("matmul", "linear", "layer_norm")


class Leaf(Tensor):
    """What a body sees while it is traced: a tensor with a shape and a type, but no data."""

    node: Node
    owner: object = None  # the scope that may update it in place; none once something else can see it

    def __new__(cls, node: Node) -> "Leaf":
        shape, dtype, device = spec(node)
        with torch.inference_mode(False):  # it may stand for a view of a weight
            leaf: Any = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        leaf.node = node
        return leaf

    __torch_function__ = torch._C._disabled_torch_function_impl  # pyright: ignore[reportAssignmentType]

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> NoReturn:  # pyright: ignore
        raise CompileError("a traced value was kept, and used after its program was compiled")

    def tolist(self, *_: Any, **__: Any) -> NoReturn:
        raise CompileError("tolist() and numpy() need a tensor's data, which tracing does not have")

    numpy = tolist

    def __repr__(self, **_: Any) -> str:
        return f"Leaf({spec(self.node)})"


class Recorder(TorchDispatchMode):
    """Turns each torch call into graph nodes. It runs in inference mode, where `linear` arrives whole."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.scope: tuple[Node, ...] = ()  # the levels and loops that are open
        self._constants: dict[int, Node] = {}

    def node_of(self, tensor: Tensor) -> Node:
        if isinstance(tensor, Leaf):
            if not {*levels(tensor.node), *loops(tensor.node)} <= set(self.scope):
                raise CompileError("a value left the body that computed it other than by being returned")
            return tensor.node
        if id(tensor) not in self._constants:
            leaf = Spec(tensor.shape, tensor.dtype, tensor.device)
            self._constants[id(tensor)] = self.graph.add("constant", tensor, leaf=leaf, name="captured")
        return self._constants[id(tensor)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name not in _KEPT_WHOLE:
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        _refuse_untraceable(func, args)
        if name == "lift_fresh":
            with torch.inference_mode(False):  # autograd cannot save an inference tensor
                literal = args[0].clone()
            return Leaf(self.node_of(literal))
        if name == "detach_" and is_kind(self.node_of(args[0]), "constant"):  # as torch.tensor() does
            return args[0]
        if func._schema.is_mutable:
            return self._update_in_place(func, args, kwargs)
        if func.is_view and isinstance(args[0], Leaf):
            args[0].owner = None

        def wrap(node: Any) -> Leaf:
            leaf = Leaf(node)
            leaf.owner = None if func.is_view else self.scope
            return leaf

        nodes: Any = map_aggregate((args, kwargs), lambda x: self.node_of(x) if isinstance(x, Tensor) else x)
        result = self._record(func, *nodes)
        return wrap(result) if isinstance(result, fx.Node) else [wrap(node) for node in result]

    def _update_in_place(self, func: Any, args: Any, kwargs: Any) -> Leaf:
        name, target = func.overloadpacket.__name__, args[0]
        pure = getattr(getattr(aten, name.removesuffix("_"), None), func._overloadname, func)
        if getattr(target, "owner", None) is not self.scope or pure is func or name == "copy_":
            raise CompileError(
                f"{name} writes into a tensor that may be seen elsewhere; compute a new tensor instead"
            )
        with self:
            result = pure(*args, **kwargs).to(target.dtype)
        if result.shape != target.shape:
            raise CompileError(f"{name} changes a tensor's shape in place; compute a new tensor instead")
        target.node = result.node
        return target

    def _record(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = func.overloadpacket.__name__
        try:
            result = on_meta(func, args, kwargs)
        except NotImplementedError as error:
            raise CompileError(f"the shape of {name}'s result cannot be known without its data") from error
        if name in _MATMULS:
            return self._matmul(*args)
        if name == "linear":
            x, weight, bias = (*args, None)[:3]
            product = self._matmul(x, self._transpose(weight))
            return self._op(aten.add.Tensor, product, bias) if bias else product
        if name in _RESHAPES and result.dtype == spec(args[0]).dtype:
            return self._op(aten.reshape.default, args[0], list(result.shape))
        if name in ("t", "transpose"):
            return self._transpose(*args)
        if name in _SPLITS:
            return self._split(args[0], args[2] if len(args) > 2 else 0, result)
        if name in _FILLS:
            device = kwargs.get("device") or spec(args[0]).device
            return self._op(aten.full.default, result.shape, _FILLS[name], dtype=result.dtype, device=device)
        if isinstance(result, Tensor):
            return self._op(func, *args, **kwargs)
        return [self._op(func, *args, **kwargs, pick=k) for k in range(len(result))]

    def _op(self, func: Any, *args: Any, **kwargs: Any) -> Node:
        """Add an operator where it was written. A view, or work on captured tensors alone, has no place."""
        node = self.graph.op(func, *args, **kwargs)
        if levels(node) and not func.is_view:
            hold(node, self.scope)
        return node

    def _matmul(self, left: Node, right: Node) -> Node:
        if len(spec(left).shape) == 2 and len(spec(right).shape) == 1:
            left, right = right, self._transpose(left)
        return self._op(aten.matmul.default, left, right)

    def _transpose(self, node: Node, first: int = 0, second: int = -1) -> Node:
        if order := list(range(len(spec(node).shape))):
            order[first], order[second] = order[second], order[first]
        return self._op(aten.permute.default, node, order)

    def _split(self, node: Node, axis: int, parts: list[Tensor]) -> list[Node]:
        slices, start = [], 0
        for part in parts:
            slices.append(self._op(aten.slice.Tensor, node, axis, start, start + part.shape[axis]))
            start += part.shape[axis]
        return slices


def _refuse_untraceable(func: Any, args: Any) -> None:
    name = func.overloadpacket.__name__
    if torch.Tag.data_dependent_output in func.tags:
        raise CompileError(
            "a tensor's value was used in Python, as by `if`, item() or indexing with it; "
            "use torch.where, fractal.filter or fractal.gather"
        )
    if torch.Tag.nondeterministic_seeded in func.tags:
        raise CompileError(f"{name} draws random numbers, as dropout does; draw them outside the program")
    by_position = name == "index" and all(x is None or x.dtype != torch.bool for x in args[1])
    if torch.Tag.dynamic_output_shape in func.tags and not by_position:
        raise CompileError(f"the shape of {name}'s result depends on its data; use fractal.filter")
    if not torch.is_grad_enabled() and name not in ("lift_fresh", "detach_"):
        raise CompileError(
            "a trace would lose the effect of no_grad or of an autograd.Function; use detach()"
        )
    if name == "as_strided":
        raise CompileError("as_strided depends on how a leaf lies in memory, which compiling changes")
