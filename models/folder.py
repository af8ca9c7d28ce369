"""The model folder: numbered versions, each complete, each appearing by one rename."""

import json
import logging
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from .architectures import ARCHITECTURES, build_network
from .catalogue import Popularity
from .errors import InputError
from .network import Network, Settings
from .vocabulary import Strings, Vocabulary

FORMAT = 1
_DTYPES = {"F32": np.float32, "I64": np.int64, "I32": np.int32, "U8": np.uint8}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """The contents of a version. All that grows with the catalogue is memory-mapped when loaded."""

    settings: Settings
    network: Network
    vectors: Tensor  # [items, W]
    vocabulary: Vocabulary
    names: Strings | None
    popularity: Popularity
    report: dict[str, Any]


def versions_in(folder: Path) -> list[int]:
    """In rising order."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; `jagrank train LOG --out {folder}` makes a model there")
    names = (path.name for path in folder.iterdir())
    return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))


def prepare_folder(folder: Path) -> None:
    """Fail now, and not after training, if versions cannot be written there."""
    try:
        with _draft_in(folder):
            pass
    except OSError as error:
        raise InputError(f"cannot write a model to {folder}: {error.strerror}") from error


def add_version(folder: Path, model: Model) -> int:
    with _draft_in(folder) as draft:
        _write(draft, model)
        while True:
            version = max(versions_in(folder), default=0) + 1
            try:
                draft.rename(folder / str(version))
            except OSError:
                if not (folder / str(version)).exists():  # else another run took the number first
                    raise
            else:
                _flush(folder)
                return version


def load_version(folder: Path, version: int | None = None) -> tuple[int, Model]:
    """That version, or else the newest that loads."""
    failures: list[InputError] = []
    for number in _candidates(folder, version):
        try:
            model = _read(folder / str(number))
        except InputError as failure:
            failures.append(failure)
        else:
            for failure in failures:
                _log.warning("%s; using version %d", failure, number)
            return number, model
    raise failures[0]


def _candidates(folder: Path, version: int | None) -> list[int]:
    present = versions_in(folder)
    if not present:
        hint = f"; name its parent, with the version {folder.name}" if (folder / "settings.json").exists() else ""
        raise InputError(f"{folder} holds no model versions{hint}")
    if version is not None and version not in present:
        raise InputError(f"{folder} has no version {version}; it has {', '.join(map(str, present))}")
    return present[::-1] if version is None else [version]


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    draft = folder / f".draft-{uuid.uuid4().hex}"
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _write(path: Path, model: Model) -> None:
    (path / "settings.json").write_text(json.dumps({"format": FORMAT} | asdict(model.settings), indent=2))
    (path / "report.json").write_text(json.dumps(model.report, indent=2))
    safetensors.torch.save_file(model.network.state_dict(), path / "network.safetensors")
    items = {
        "vectors": model.vectors.cpu().contiguous().numpy(),
        "counts": model.popularity.counts.astype(np.int64),
        "by_count": model.popularity.order.astype(np.int32),
    }
    safetensors.numpy.save_file(items, path / "items.safetensors")
    words = {"slots": model.vocabulary.slots}
    for name, strings in ("ids", model.vocabulary.ids), ("names", model.names):
        words |= {name: strings.data, f"{name}.starts": strings.starts} if strings else {}
    safetensors.numpy.save_file(words, path / "vocabulary.safetensors")
    for file in path.iterdir():
        # safetensors writes for the owner alone, but a server often runs as someone else.
        shutil.copymode(path / "settings.json", file)
        _flush(file)
    _flush(path)


def _flush(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _read(path: Path) -> Model:
    try:
        settings = _read_settings(path / "settings.json")
        network = build_network(settings)
        weights = _map_arrays(path / "network.safetensors")
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        items, words = _map_arrays(path / "items.safetensors"), _map_arrays(path / "vocabulary.safetensors")
        with warnings.catch_warnings(action="ignore"):  # torch warns of read-only memory, which we only read
            vectors = torch.from_numpy(items["vectors"])
        model = Model(
            settings,
            network,
            vectors,
            Vocabulary(Strings(words["ids"], words["ids.starts"]), words["slots"]),
            Strings(words["names"], words["names.starts"]) if "names" in words else None,
            Popularity(items["counts"], items["by_count"]),
            json.loads((path / "report.json").read_bytes()),
        )
        _check(model)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{path} will not load: {cause}") from error
    return model


def _read_settings(file: Path) -> Settings:
    fields = dict(json.loads(file.read_bytes()))
    if (stored := fields.pop("format")) != FORMAT:
        raise ValueError(f"it has format {stored}, and this jagrank reads format {FORMAT}; upgrade jagrank")
    if fields["arch"] not in ARCHITECTURES:
        raise ValueError(f"this jagrank has no architecture {fields['arch']!r}; upgrade jagrank")
    return Settings(**fields | {"actions": tuple(fields["actions"])})


def _map_arrays(file: Path) -> dict[str, np.ndarray]:
    """A safetensors file as read-only views of one shared mapping, which its own reader does not offer."""
    try:
        with safe_open(file, "numpy"):  # checks the header against the file's size
            raw = np.asarray(np.memmap(file, np.uint8, "r"))
    except SafetensorError as error:
        raise ValueError(f"{file.name} is damaged or cut off ({error})") from error
    start = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8:start].tobytes())
    header.pop("__metadata__", None)
    return {
        name: raw[start:][slice(*entry["data_offsets"])].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }


def _check(model: Model) -> None:
    items = len(model.vocabulary)
    sizes = len(model.popularity.counts), len(model.popularity.order), len(model.names or model.vocabulary)
    if model.vectors.shape != (items, model.settings.width) or set(sizes) != {items}:
        raise ValueError("its files disagree on the number or the width of the items")
    model.vocabulary.check()
    if model.names:
        model.names.check()
    # A sum is NaN or infinite whenever one of its terms is, and needs no memory.
    if not all(weights.sum().isfinite() for weights in (model.vectors, *model.network.parameters())):
        raise ValueError("some weights are NaN or infinite")
