"""Each way in which the self-check refuses a version or a device."""

import numpy as np
import pytest
import torch

from jagrank.models import InputError, Ranker, selfcheck

pytestmark = pytest.mark.gpu


def test_a_kernel_that_differs_from_its_reference_is_refused(ranker, monkeypatch):
    attention, device = selfcheck.jagged_attention, ranker.scorer.table.device
    selfcheck.check_kernels(device)

    def slightly_wrong(q, *others, **options):
        out = attention(q, *others, **options)
        return out.with_values(out.values + 1e-3 * (q.values.dtype == torch.float32))

    monkeypatch.setattr(selfcheck, "jagged_attention", slightly_wrong)
    with pytest.raises(InputError, match=r"differs from its reference by 0\.001"):
        selfcheck.check_kernels(device)


@pytest.mark.parametrize(("error", "words"), [(0.01, "scores differently"), (np.nan, "not a number")])
def test_a_serving_path_that_scores_wrongly_is_refused(shop, monkeypatch, error, words):
    with Ranker.load(shop / "model") as ranker:
        selfcheck.check_scores(ranker)
        rank = ranker.scorer.forward.rank
        monkeypatch.setattr(ranker.scorer.forward, "rank", lambda *given: rank(*given) + np.float32(error))
        with pytest.raises(InputError, match=f"version 2 .*{words}"):
            selfcheck.check_scores(ranker)


def test_a_cache_that_holds_wrong_rows_is_refused(shop):
    with Ranker.load(shop / "model", cache_rows=100) as ranker:
        ranker.scorer.table._engine.store.mul_(1.1)
        with pytest.raises(InputError, match="scores differently through its caches"):
            selfcheck.check_scores(ranker)
