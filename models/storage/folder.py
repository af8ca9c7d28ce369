"""The model folder: numbered versions, each complete, each appearing by one rename."""

import json
import logging
import shutil
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..catalogue.vocabulary import Vocabulary
from ..errors import InputError
from ..networks.architectures import build_network, find_architecture, how_to_get
from ..networks.network import Network
from ..networks.settings import Settings
from ..scoring.counts import Blend, Counts, Live
from ..signals.neighbours import CHANNELS, Neighbours
from ..signals.popularity import Popularity
from ..strings import Strings
from .arrays import flush, map_arrays, write_arrays
from .live import read_live, write_live

FORMAT = 2
_FORMAT_1_NAMES = {"attend.waits.weight": "attend.request_gaps.weight", "waits.weight": "request_gaps.weight"}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """The contents of a version. All that grows with the catalogue is memory-mapped when loaded."""

    settings: Settings
    network: Network
    vectors: Tensor  # [items, W]
    counts: Counts
    vocabulary: Vocabulary
    names: Strings | None
    report: dict[str, Any]
    live: Live | None = None  # only from an impression log


def versions_in(folder: Path) -> list[int]:
    """In rising order."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; `jagrank train LOG --out {folder}` makes a model there")
    names = (path.name for path in folder.iterdir())
    return sorted(int(name) for name in names if name.isdecimal() and name == str(int(name)))


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turns a refused write or a full disk into a message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write a model to {folder}: {error.strerror or error}") from error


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
                flush(folder)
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
        hint = (
            f"; name its parent, with the version {folder.name}"
            if (folder / "settings.json").exists()
            else ""
        )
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
    counts, vocabulary = model.counts, model.vocabulary
    settings = {"format": FORMAT, **asdict(model.settings), "blend": asdict(counts.blend)}
    settings["arch_advice"] = how_to_get(model.settings.arch)
    settings |= {"live": write_live(path, model.live)} if model.live else {}
    (path / "settings.json").write_text(json.dumps(settings, indent=2))
    (path / "report.json").write_text(json.dumps(model.report, indent=2))
    weights = {name: tensor.cpu().numpy() for name, tensor in model.network.state_dict().items()}
    write_arrays(path / "network.safetensors", weights)
    write_arrays(path / "items.safetensors", {"vectors": model.vectors.cpu().numpy()})
    tallies = {
        "counts": counts.popularity.counts.astype(np.int64),
        "by_count": counts.popularity.order.astype(np.int32),
        "action_shares": counts.action_shares.astype(np.float32),
        "prior": counts.prior,
    }
    write_arrays(path / "counts.safetensors", tallies | counts.neighbours._asdict())
    words = {"slots": vocabulary.slots}
    for name, strings in ("ids", vocabulary.ids), ("names", model.names):
        words |= {name: strings.data, f"{name}.starts": strings.starts} if strings else {}
    write_arrays(path / "vocabulary.safetensors", words)
    for written in *path.iterdir(), path:
        flush(written)


def _read(path: Path) -> Model:
    try:
        fields = dict(json.loads((path / "settings.json").read_bytes()))
        stored_format, live = fields.pop("format"), fields.pop("live", None)
        settings, blend = _settings_of(fields, stored_format)
        weights, items, tallies, words = (
            map_arrays(path / f"{name}.safetensors") for name in ("network", "items", "counts", "vocabulary")
        )
        network, renamed = build_network(settings), _FORMAT_1_NAMES if stored_format == 1 else {}
        network.load_state_dict({renamed.get(name, name): torch.tensor(x) for name, x in weights.items()})
        with warnings.catch_warnings(action="ignore"):  # torch warns of read-only memory, which we only read
            vectors = torch.from_numpy(items["vectors"])
        popularity = Popularity(tallies["counts"], tallies["by_count"])
        neighbours = Neighbours(*(tallies[name] for name in Neighbours._fields))
        model = Model(
            settings,
            network,
            vectors,
            Counts(popularity, tallies["action_shares"], neighbours, tallies["prior"], blend),
            Vocabulary(Strings(words["ids"], words["ids.starts"]), words["slots"]),
            Strings(words["names"], words["names.starts"]) if "names" in words else None,
            json.loads((path / "report.json").read_bytes()),
            live and read_live(path, live, len(vectors)),
        )
        _check(model)
    except (OSError, ValueError, TypeError, LookupError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{path} will not load: {cause}") from error
    return model


def _settings_of(fields: dict[str, Any], stored: int) -> tuple[Settings, Blend]:
    if stored not in range(1, FORMAT + 1):
        raise ValueError(f"it has format {stored}, and this jagrank reads up to {FORMAT}; upgrade jagrank")
    advice = fields.pop("arch_advice", "upgrade jagrank")
    if not find_architecture(fields["arch"]):
        raise ValueError(f"its architecture {fields['arch']!r} is not installed; {advice}")
    blend = Blend(**_with_tuples(fields.pop("blend")))
    return Settings(**_with_tuples(fields)), blend


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in dict(fields).items()}


def _check(model: Model) -> None:
    items, counts, order = len(model.vocabulary), model.counts, model.counts.popularity.order
    sizes = map(len, (counts.popularity.counts, order, counts.prior, model.names or model.vocabulary))
    if model.vectors.shape != (items, model.settings.width) or set(sizes) != {items}:
        raise ValueError("its files disagree on the number or the width of the items")
    if not 0 <= order.min() <= order.max() < items:
        raise ValueError("its counts are damaged")
    if {len(counts.blend.weights), len(counts.blend.floors)} != {len(CHANNELS)}:
        raise ValueError("its blend is damaged")
    model.vocabulary.check()
    counts.neighbours.check(items)
    if model.names:
        model.names.check()
    # A sum is NaN or infinite whenever one of its terms is, and needs no memory.
    sums = [weights.detach().numpy().sum() for weights in (model.vectors, *model.network.parameters())]
    if not np.isfinite(np.hstack([*sums, counts.prior.sum(), *astuple(counts.blend)])).all():
        raise ValueError("some weights are NaN or infinite")
