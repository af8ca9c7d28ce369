"""The operators as torch sees them: registration, `torch.compile` and CUDA graphs."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from jagrank import kernels

from .compare import random_rows, values_of
from .operators import NAMES, case

pytestmark = pytest.mark.gpu
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def inputs(lengths):
    x = random_rows(lengths, 16).to(DEVICE)
    dense, table = torch.randn(len(lengths), 16, 16, device=DEVICE) / 4, torch.randn(2, 8, device=DEVICE)
    for leaf in x.values, dense, table:
        leaf.requires_grad_()
    return x, dense, table


def attend(x, table):
    heads = x.with_values(x.values.unflatten(1, (2, 8)))
    times = torch.arange(x.values.shape[0], device=x.values.device)
    out = kernels.jagged_attention(heads, heads, heads, causal=True, time_bias=table, q_times=times)
    return x.with_values(out.values.flatten(1))


def interact(x, dense, table):
    """Passes through every operator whose sizes follow from its inputs' sizes."""
    y = kernels.jagged_dense_bmm(attend(x, table), dense)
    weights = kernels.jagged2_softmax(kernels.jagged_jagged_bmm_jagged_out(x, y))
    y = kernels.array_jagged_bmm_jagged_out(weights, y)
    y = kernels.jagged_dense_mul(kernels.jagged_dense_add(y, kernels.segment_mean(x)), x.to_padded())
    pooled = kernels.jagged_jagged_bmm(kernels.jagged_softmax(x), y)
    return pooled + (kernels.segment_sum(y) * kernels.segment_max(x))[:, None]


def reshape(x, dense, table):
    recent = kernels.jagged_last_k(kernels.jagged_cat([x, kernels.jagged_dense_bmm(x, dense)]), 5)
    return kernels.segment_sum(attend(recent, table))


def with_gradients(function, x, dense, table):
    out = function(x, dense, table)
    return out, *torch.autograd.grad(out.square().sum(), (x.values, dense, table))


class Recorder(TorchDispatchMode):
    """Keeps the arguments of each call to a jagrank operator."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "jagrank":
            self.calls.append((operator, arguments))
        return operator(*arguments, **options or {})


def test_opcheck():
    with Recorder() as recorder:
        with_gradients(interact, *inputs([3, 0, 6]))
    distinct = {}
    for operator, arguments in recorder.calls:
        kind = [
            x.ndim if torch.is_tensor(x) else x for x in arguments if isinstance(x, torch.Tensor | bool | str)
        ]
        distinct[operator, *kind] = operator, arguments
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("jagrank::")}
    assert {operator.name() for operator, _ in distinct.values()} == registered
    for operator, arguments in distinct.values():
        differentiable = not operator.name().endswith("_backward")
        leaves = [
            x.detach().requires_grad_(differentiable and x.is_floating_point()) if torch.is_tensor(x) else x
            for x in arguments
        ]
        torch.library.opcheck(operator, leaves)


@pytest.mark.parametrize("function", [interact, reshape])
def test_one_compiled_graph_serves_every_batch(function):
    backend = "inductor" if DEVICE == "cuda" else "aot_eager"  # on a CPU, Inductor needs a C++ compiler
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=backend)
    for stance, lengths in ("default", [3, 0, 9]), ("fail_on_recompile", [20, 1, 2, 7, 0]):
        arguments = inputs(lengths)
        with torch.compiler.set_stance(stance):
            ours = with_gradients(compiled, *arguments)
        torch.testing.assert_close(ours, with_gradients(function, *arguments), rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
@pytest.mark.parametrize("function", [interact, reshape])
@torch.no_grad()
def test_a_cuda_graph_replays_on_new_values(function):
    torch.use_deterministic_algorithms(False)  # torch's deterministic indexing may synchronise
    x, dense, table = inputs([3, 0, 90])
    function(x, dense, table)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = function(x, dense, table)
    x.values.normal_()
    graph.replay()
    torch.testing.assert_close(out, function(x, dense, table))


@pytest.mark.parametrize("name", NAMES)
def test_checks_and_gradients_never_read_device_memory(name, monkeypatch):
    """A meta tensor has no data, so reading one fails where a GPU would silently make the host wait."""
    monkeypatch.setattr(kernels.dispatch, "backend_for", lambda device: "triton")
    operator, arguments = case(name, [3, 0, 6])
    arguments = {key: x.to("meta") for key, x in arguments.items()}
    leaves = [values_of(x).requires_grad_() for x in arguments.values()]
    gradients = torch.autograd.grad(values_of(operator(**arguments)).sum(), leaves)
    assert [gradient.shape for gradient in gradients] == [leaf.shape for leaf in leaves]
