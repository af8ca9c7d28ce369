"""The GPU's forward against PyTorch's on the CPU. Without a GPU, its kernels run in Triton's interpreter."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from jagrank.models.embeddings.table import Table
from jagrank.models.scoring.batch import Query
from tests.models.gpu_scorers import DEVICE, ITEMS, history, on_the_cpu, with_kernels

# The interpreter's NumPy complains of masked lanes.
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
needs_a_card = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
TINY = {"width": 16, "heads": 1, "layers": 1}
# Of the largest value. A product's inputs are rounded to 11 or 8 bits, a few times over.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """Fresh tensors start as NaN, so reading a line that no kernel wrote cannot pass."""
    torch.set_deterministic_debug_mode("warn")
    yield
    torch.set_deterministic_debug_mode("default")


def assert_agree(ours, plain, queries, dtype=torch.float32):
    for found, expected in zip(ours.score(queries), plain.score(queries), strict=True):
        assert found.rows.tolist() == expected.rows.tolist()
        tolerance = TOLERANCES[dtype] * np.abs(expected.signals[:, :2]).max(initial=1)
        np.testing.assert_allclose(found.signals, expected.signals, atol=tolerance, rtol=0)
        np.testing.assert_allclose(found.actions, expected.actions, atol=tolerance, rtol=0)


def queries_of(*sizes):
    """Each size is a history's length and its number of candidates."""
    random = np.random.default_rng(0)
    return [Query(history(random, n), random.integers(ITEMS, size=count), 10**7) for n, count in sizes]


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [
        (torch.float32, {"width": 18, "heads": 3}),
        (torch.float16, {"width": 72, "heads": 1, "layers": 1}),
        (torch.float32, TINY | {"predicted": ()}),
        *(pytest.param(dtype, {}, marks=needs_a_card) for dtype in TOLERANCES),
        pytest.param(torch.bfloat16, {"width": 512, "heads": 2, "layers": 3}, marks=needs_a_card),
    ],
)
def test_the_kernels_give_pytorch_s_scores(dtype, shape):
    sizes = [(1, 2), (3, 0), (70, 3), (5, 66)] + [(n, 100) for n in range(8, 513, 21)] * (
        DEVICE.type == "cuda"
    )
    plain = on_the_cpu(**shape)
    assert_agree(with_kernels(plain, dtype), plain, queries_of(*sizes), dtype)


def test_a_returning_user_is_encoded_from_the_device_s_pages():
    plain, (query, other) = on_the_cpu(width=16, heads=1), queries_of((27, 2), (3, 1))
    ours = with_kernels(plain, history_bytes=7_000)  # three pages
    for length, reused in (17, 0), (24, 16), (27, 24):
        before = ours.forward.history_stats().hits
        assert_agree(
            ours, plain, [other] * (length % 2) + [query._replace(history=query.history.take(slice(length)))]
        )
        assert ours.forward.history_stats().hits - before == reused


def test_pages_with_no_room_are_left_out():
    plain, queries = on_the_cpu(**TINY), queries_of((17, 1), (9, 1))
    ours = with_kernels(plain, history_bytes=1_500)  # one page
    for _ in "cold", "cached":
        assert_agree(ours, plain, queries)
    assert ours.forward.history_stats().hits == 8


def test_a_bucket_s_graph_serves_other_batches_and_other_rows():
    plain = on_the_cpu(**TINY)
    ours, buckets = with_kernels(plain), []
    for sizes in [(9, 4)], [(2, 1), (5, 7)], [(4, 65)], [(3, 3)]:
        assert_agree(ours, plain, queries_of(*sizes))
        buckets.append(sorted(ours.forward._graphs))
        rolled = plain.table.vectors.roll(1, 0)
        plain.table, ours.table = Table(rolled), Table(rolled.to(DEVICE))
    assert buckets == [[64], [64], [128], [64, 128]]


def test_the_catalogue_is_ranked_beside_named_candidates_and_new_items():
    plain, (named, unnamed) = on_the_cpu(**TINY), queries_of((4, 3), (9, 0))
    ours, vectors = with_kernels(plain), np.ones((1, 16), np.float32)
    for scorer in ours, plain:
        scorer.add_rows(np.array([ITEMS]), vectors, None, None)
    named.history.items[0] = named.candidates[0] = ITEMS
    assert_agree(ours, plain, [unnamed._replace(candidates=None, shortlist=5), named])


@needs_a_card
def test_graphs_are_captured_while_other_threads_and_versions_serve():
    plain = on_the_cpu()
    versions = [with_kernels(plain, history_bytes=1 << 20) for _ in range(2)]

    def serve(turn):
        queries = queries_of(*[(40 + turn, 30)] * (1 + turn * 7 % 40))
        queries += [queries[0]._replace(candidates=None)] * (turn % 3 == 0)
        assert_agree(versions[turn % 2], plain, queries)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(60)))
    for version in versions:
        assert {type(replay.__self__) for replay in version.forward._graphs.values()} == {
            torch.cuda.CUDAGraph
        }
