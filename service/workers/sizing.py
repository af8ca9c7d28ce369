"""What `--device auto` and `--workers auto` come to for a served folder."""

import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

import torch

from ...models.devices import choose_device, free_gpu_bytes
from ...models.errors import InputError
from ...models.networks.architectures import build_network
from ...models.scoring.fused.forward import is_fusable
from ...models.scoring.shortlist import LARGE_CATALOGUE
from ...models.storage.model import read_shape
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
    with suppress(InputError):  # loading names what is wrong
        settings, items = read_shape(_version_folder(folder, version))
        is_small = items <= LARGE_CATALOGUE and settings.layers * settings.width**2 <= _SMALL_NETWORK
        if is_small and is_fusable(build_network(settings)):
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
