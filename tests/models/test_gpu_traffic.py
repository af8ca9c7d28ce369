"""What a batch costs a GPU in launches, copies and waits, counted on torch's device that holds no data."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from jagrank.models import InputError
from jagrank.models.embeddings import table
from jagrank.models.scoring import forwards
from jagrank.models.scoring.batch import Query
from tests.models.gpu_scorers import ITEMS, history, on_the_cpu, with_kernels

ABSENT, aten = torch.device("meta"), torch.ops.aten


class Traffic(TorchDispatchMode):
    """Any other way to wait, such as `item` or `nonzero`, raises on this device."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        if operator is aten.copy_.default:
            target, source, asynchronous = *arguments[:2], any(arguments[2:])
        elif operator is aten._to_copy.default:
            source, asynchronous = arguments[0], options.get("non_blocking")
            target = torch.empty_like(source, device=options.get("device"), dtype=options.get("dtype"))
        elif operator is aten.to.dtype_layout or operator is aten.to.device:
            with self:
                return operator.decompose(*arguments, **options)
        else:
            result = operator(*arguments, **options)
            works = not operator.is_view and "empty" not in operator.name()
            self.counts["launches"] += works and any(getattr(x, "is_meta", 0) for x in tree_leaves(result))
            return result
        if source.is_meta == target.is_meta:
            self.counts["launches"] += source.is_meta
            return target.copy_(source)
        self.counts["uploads" if target.is_meta else "downloads"] += 1
        self.counts["waits"] += not asynchronous
        return target.zero_()


@pytest.fixture
def traffic_of(monkeypatch):
    triton, traffic = pytest.importorskip("triton"), Traffic()

    def launcher(kernel, grid):
        return lambda *_, **__: traffic.counts.update(["launches"])

    def count(scorer, queries):
        traffic.counts.clear()
        with traffic:
            scorer.score(queries)
        return dict(traffic.counts)

    monkeypatch.setattr(triton.KernelInterface, "__getitem__", launcher)
    return count


def queries(candidates):
    return [Query(history(np.random.default_rng(0), n), candidates, shortlist=2) for n in (1, 40, 512)]


@pytest.mark.parametrize(("history_bytes", "launches"), [(1 << 20, 16), (0, 14)])
def test_a_batch_is_one_upload_a_few_launches_and_one_wait(traffic_of, history_bytes, launches):
    scorer = with_kernels(on_the_cpu(), torch.bfloat16, history_bytes, ABSENT)
    for _ in "new", "seen":
        found = traffic_of(scorer, queries(np.arange(100)))
        assert found == {"uploads": 1, "launches": launches, "downloads": 1, "waits": 1}


@pytest.mark.parametrize("resident", [True, False])
def test_a_scan_waits_once_and_its_shortlists_once(traffic_of, monkeypatch, resident):
    monkeypatch.setattr(table, "CHUNK_ROWS", ITEMS // 10)
    scorer = with_kernels(plain := on_the_cpu(), device=ABSENT)
    if not resident:
        scorer.table.vectors = plain.table.vectors
    scorer.add_rows(np.array([ITEMS]), np.ones((1, 64), np.float32), None, None)
    assert traffic_of(scorer, queries(None))["waits"] == 2


@pytest.mark.parametrize(
    ("shape", "precision", "chosen"),
    [
        ({}, "float32", torch.float32),
        ({}, "bfloat16", torch.bfloat16),
        ({"width": 512}, "float16", torch.float16),
        ({"width": 512}, "float32", "PyTorch"),
        ({"arch": "hstu"}, "float32", "PyTorch"),
        ({"arch": "hstu"}, "float16", "refused"),
        ({}, "int8", "refused"),
    ],
)
def test_a_gpu_runs_the_transformer_in_its_kernels(monkeypatch, shape, precision, chosen):
    pytest.importorskip("triton")
    monkeypatch.setattr("jagrank.models.scoring.gpu.forward.GpuForward", lambda _, __, dtype, *___: dtype)
    monkeypatch.setattr(forwards, "Forward", lambda *_: "PyTorch")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    arguments = (
        on_the_cpu(layers=1, **shape).network,
        SimpleNamespace(device=torch.device("cuda")),
        None,
        precision,
        0,
        False,
    )
    if chosen == "refused":
        with pytest.raises(InputError, match=f"--precision {precision}"):
            forwards.forward_for(*arguments)
    else:
        assert forwards.forward_for(*arguments) == chosen
    assert forwards.forward_for(*arguments[:-1], with_term=True) == "PyTorch"
