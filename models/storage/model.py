"""One version's contents, and the files that hold them. Nothing that is read is trusted."""

import json
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import require_kinds
from ..attributes import WORD
from ..catalogue.describer import Describer
from ..catalogue.listing import Attributes
from ..catalogue.vocabulary import Vocabulary
from ..errors import InputError
from ..events import MAX_ACTIONS
from ..networks.architectures import build_network, find_architecture, how_to_get
from ..networks.network import Network
from ..networks.settings import SIZES, Settings
from ..scoring.stages import Stages
from ..signals.neighbours import Neighbours
from ..signals.popularity import Popularity
from ..signals.retriever import Blend, Retriever
from ..strings import Strings
from .arrays import write_arrays
from .catalogue import read_catalogue, write_catalogue
from .files import Files, seal
from .old_formats import FIRST_WITH_SOURCES, network_weights, old_settings, old_stages, with_later_arrays
from .stages import SavedStages, head_arrays

FORMAT = 5
_TALLIES = {
    **dict.fromkeys(("counts", "offsets"), (np.int64, 1)),
    **dict.fromkeys(("by_count", "rows"), (np.int32, 1)),
    **dict.fromkeys(("action_shares", "prior", "strengths"), (np.float32, 1)),
}
_FAULTS = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    MemoryError,
)


@dataclass(frozen=True)
class Model:
    """The contents of a version. Its large files are memory-mapped when it is loaded."""

    settings: Settings
    network: Network
    vectors: Tensor  # [items, W]
    stages: Stages
    vocabulary: Vocabulary
    names: Strings | None
    report: dict[str, Any]
    attributes: Attributes | None = None
    describer: Describer | None = None  # format 1 has none

    @property
    def popularity(self) -> Popularity:
        return self.stages.retriever.popularity


def write_model(path: Path, model: Model) -> None:
    retriever, vocabulary, stages = model.stages.retriever, model.vocabulary, SavedStages.of(model.stages)
    settings = {
        "format": FORMAT,
        **asdict(model.settings),
        "blend": asdict(retriever.blend),
        **stages.fields(),
    }
    settings["arch_advice"] = how_to_get(model.settings.arch)
    if model.describer:
        settings["catalogue"] = write_catalogue(path, model.attributes, model.describer)
    write_arrays(path / "head.safetensors", head_arrays(stages.head))
    write_arrays(path / "sources.safetensors", stages.source_arrays())
    (path / "settings.json").write_text(json.dumps(settings, indent=2))
    (path / "report.json").write_text(json.dumps(model.report, indent=2))
    weights = {name: tensor.cpu().numpy() for name, tensor in model.network.state_dict().items()}
    write_arrays(path / "network.safetensors", weights)
    write_arrays(path / "items.safetensors", {"vectors": model.vectors.cpu().numpy()})
    tallies = {
        "counts": retriever.popularity.counts.astype(np.int64),
        "by_count": retriever.popularity.order.astype(np.int32),
        "action_shares": retriever.action_shares.astype(np.float32),
        "prior": retriever.prior,
    }
    write_arrays(path / "counts.safetensors", tallies | retriever.neighbours._asdict())
    words = {"slots": vocabulary.slots}
    for name, strings in ("ids", vocabulary.ids), ("names", model.names):
        words |= {name: strings.data, f"{name}.starts": strings.starts} if strings else {}
    write_arrays(path / "vocabulary.safetensors", words)
    seal(path)


def read_model(path: Path) -> Model:
    try:
        fields = (files := Files(path)).fields("settings")
        stored_format = fields["format"]
        if stored_format not in range(1, FORMAT + 1):
            raise ValueError(
                f"it has format {stored_format}, and this jagrank reads up to {FORMAT}; upgrade jagrank"
            )
        settings, blend = _settings_of(old_settings(fields) | fields)
        weights, items, tallies, words = map(files.arrays, ("network", "items", "counts", "vocabulary"))
        require_kinds(items, {"vectors": (np.float32, 2)})
        require_kinds(tallies, _TALLIES)
        require_kinds(words, {"slots": (np.int32, 1)})
        network, weights = build_network(settings), network_weights(weights, stored_format)
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        with warnings.catch_warnings(action="ignore"):  # torch warns of read-only memory, which we only read
            vectors = torch.from_numpy(items["vectors"])
        popularity = Popularity(tallies["counts"], tallies["by_count"])
        neighbours = Neighbours(*(tallies[name] for name in Neighbours._fields))
        (vocabulary := Vocabulary(_strings(words, "ids"), words["slots"])).check()
        if stored_format < FIRST_WITH_SOURCES:
            saved, blend = old_stages(files, fields, blend)
        else:
            saved = SavedStages.read(fields, files.arrays("head"), files.arrays("sources"))
        saved = with_later_arrays(saved)
        retriever = Retriever(popularity, tallies["action_shares"], neighbours, tallies["prior"], blend)
        attributes, describer = None, None
        if (catalogue := fields.get("catalogue")) is not None:
            attributes, describer = read_catalogue(files, catalogue, *vectors.shape)
        names = _strings(words, "names") if "names" in words else None
        stages, report = saved.load(retriever, vocabulary), files.fields("report")
        model = Model(settings, network, vectors, stages, vocabulary, names, report, attributes, describer)
        _check(model)
        files.verify(required=stored_format > 1)  # last, as the other checks say more
    except _FAULTS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{path} will not load: {cause}") from error
    return model


def read_shape(path: Path) -> tuple[Settings, int]:
    """A version's settings and its number of items, without loading it. Raises InputError."""
    try:
        fields = (files := Files(path)).fields("settings")
        settings, _ = _settings_of(old_settings(fields) | fields)
        return settings, len(files.arrays("counts")["counts"])
    except _FAULTS as error:
        raise InputError(f"{path} will not load: {error}") from error


def _strings(words: dict[str, np.ndarray], name: str) -> Strings:
    require_kinds(words, {name: (np.uint8, 1), f"{name}.starts": (np.int64, 1)})
    (strings := Strings(words[name], words[f"{name}.starts"])).check()
    return strings


def _settings_of(fields: dict[str, Any]) -> tuple[Settings, Blend]:
    advice = fields.get("arch_advice", "upgrade jagrank")
    (blend := Blend(**_with_tuples(fields["blend"]))).check()
    settings = Settings(**_with_tuples({name: fields[name] for name in asdict(Settings()) if name in fields}))
    for name, usual in asdict(Settings()).items():
        value = getattr(settings, name)
        if type(value) is not type(usual) or (name in SIZES and not 1 <= value <= SIZES[name]):
            raise ValueError(f"its setting {name!r} cannot be {value!r}")
    actions, predicted = settings.actions, settings.predicted
    named = {action for action in actions if isinstance(action, str)}
    if not (
        len(named) == len(actions) <= MAX_ACTIONS
        and len(named.intersection(predicted)) == len(predicted)
        and named.issuperset(settings.dislikes)
    ):
        raise ValueError("its lists of actions are damaged")
    if not find_architecture(settings.arch):
        raise ValueError(f"its architecture {settings.arch!r} is not installed; {advice}")
    return settings, blend


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in dict(fields).items()}


def _check(model: Model) -> None:
    items, counts, order = len(model.vocabulary), model.stages.retriever, model.popularity.order
    named = model.vocabulary if model.names is None else model.names
    sizes = map(len, (counts.popularity.counts, order, counts.prior, named))
    if model.vectors.shape != (items, model.settings.width) or set(sizes) != {items}:
        raise ValueError("its files disagree on the number or the width of the items")
    if not 0 <= order.min() <= order.max() < items or counts.popularity.counts.min() < 0:
        raise ValueError("its counts are damaged")
    shares = counts.action_shares
    if len(shares) != len(model.settings.predicted) or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError("its action_shares are not a share for each predicted action")
    predicted = model.settings.predicted if model.network.action_head else ()
    counters = model.stages.counters
    if model.stages.outputs.actions != (counters.layout.labels if counters else predicted):
        raise ValueError("its lists of actions are damaged")
    if not all(
        isinstance(flag, bool) for flag in (model.settings.exclude_seen, model.settings.has_user_file)
    ):
        raise ValueError("its settings are damaged")
    if not isinstance(model.report.get("trained_at", 0), int | float):
        raise ValueError("its report is damaged")
    describer = model.describer
    uncounted = describer.tags[len(counters.layout.fixed.tag_columns) :] if counters and describer else ()
    if any(name is not WORD for name, _ in uncounted):
        raise ValueError("its files disagree on the number of tags")
    counts.neighbours.check(items)
    # A sum is NaN or infinite whenever one of its terms is, and needs no memory.
    arrays = [weights.detach().numpy() for weights in (model.vectors, *model.network.parameters())]
    if not np.isfinite([x.sum() for x in (*arrays, counts.prior, counts.neighbours.strengths)]).all():
        raise ValueError("some weights are NaN or infinite")
