"""What `--device auto` and `--workers auto` come to for a served folder."""

import json
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

import torch

from ...models.devices import choose_device, free_gpu_bytes
from ...models.errors import InputError
from ...models.scoring.shortlist import LARGE_CATALOGUE
from ...models.storage.versions import versions_in
from ...models.threads import respect_cpu_limit
from ..options import Workers

_CUDA_CONTEXT_BYTES = 2 << 30  # with a worker's history cache and batches
_SMALL_NETWORK = 2 * 128**2  # layers times the width squared
_log = logging.getLogger(__name__)


def serving_device(asked: str, folder: Path, version: int | None) -> str:
    """A small version spends most of its time outside the network, where a GPU only adds a round trip."""
    if asked != "auto" or not _has_gpu():
        return asked
    with suppress(OSError, ValueError, LookupError, TypeError):  # loading names what is wrong
        path = _version_folder(folder, version)
        shape = json.loads((path / "settings.json").read_bytes())
        items = (path / "items.safetensors").stat().st_size // (4 * shape["width"])
        is_fused = shape["arch"] in ("transformer", "hstu")
        if is_fused and items <= LARGE_CATALOGUE and shape["layers"] * shape["width"] ** 2 <= _SMALL_NETWORK:
            _log.warning("Using the CPU, since this version is too small to gain from a GPU; see --device")
            return "cpu"
    return asked


def count_workers(asked: Workers, device: str, folder: Path, version: int | None = None) -> int:
    """With auto, one for each core, as far as a GPU has room for two versions in each."""
    respect_cpu_limit()
    has_gpu = _has_gpu()
    if asked == 1:
        return 1
    if sys.platform != "linux":
        if asked != "auto":
            raise InputError("--workers above 1 needs Linux")
        return 1
    on_gpu = has_gpu and choose_device(device).type == "cuda"
    if asked != "auto":
        return asked
    cores = min(torch.get_num_threads(), len(os.sched_getaffinity(0)))
    if not on_gpu:
        return cores
    size = sum(file.stat().st_size for file in _version_folder(folder, version).glob("*.safetensors"))
    return max(1, min(cores, free_gpu_bytes() // (_CUDA_CONTEXT_BYTES + 2 * size)))


def _has_gpu() -> bool:
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual look for a GPU leaves CUDA unfit to fork
    return torch.cuda.is_available()


def _version_folder(folder: Path, version: int | None) -> Path:
    """The newest stands in for a pinned one, since a folder's versions are usually alike."""
    return folder / str(version or max(versions_in(folder), default=0))
