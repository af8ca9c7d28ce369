import warnings
from dataclasses import dataclass

import pytest
import torch

from jagrank.kernels import dispatch


@dataclass
class Backend:
    name: str
    device: str

    @property
    def interpreted(self):
        return self.name == "triton" and self.device == "cpu"


@pytest.fixture(params=["numba", pytest.param("triton", marks=pytest.mark.gpu)])
def backend(request, monkeypatch):
    """Routes operators to one back end. Without a GPU, Triton runs in its interpreter."""
    if request.param == "numba":
        return Backend("numba", "cpu")
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        return Backend("triton", "cuda")
    monkeypatch.setattr(dispatch, "backend_for", lambda device: "triton")
    warnings.simplefilter("ignore", RuntimeWarning)  # the interpreter's NumPy complains of masked lanes
    return Backend("triton", "cpu")


@pytest.fixture(params=[torch.float32, torch.float16, torch.bfloat16], ids=lambda dtype: str(dtype)[6:])
def dtype(request, backend):
    if backend.interpreted and request.param == torch.bfloat16:
        pytest.skip("Triton's interpreter computes bfloat16 wrongly")
    return request.param


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """Fresh tensors start as NaN, so an element that a kernel fails to write cannot pass as zero."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def far_apart(backend, poisoned_buffers):
    """[3, 16] values whose last entry lies past element 2**31."""
    stride = 2**30 + 16
    torch.use_deterministic_algorithms(False)  # on the CPU, pages that are never touched cost nothing
    try:
        memory = torch.empty(2 * stride + 16, device=backend.device)
    except RuntimeError:
        pytest.skip("needs 8 GiB of address space")
    return memory.as_strided((3, 16), (stride, 1)).normal_()
