"""`train`: from files or tables to a Ranker. `jagrank train` only calls this."""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from .devices import choose_device
from .errors import InputError
from .events import action_key
from .logs.event_log import EventLog
from .logs.impression_log import ImpressionLog
from .logs.inputs import Inputs
from .logs.options import FILE_FLAGS, LOG_FLAGS, Source, comma_list
from .networks.architectures import import_plugins
from .networks.conformance import check_architecture
from .ranker import Ranker
from .scoring.fused.steps import MAX_WIDTH
from .storage.versions import accepted_in, report_of
from .tasks import choosing
from .tasks.data import Data
from .threads import respect_cpu_limit
from .training.options import TrainOptions
from .training.origin import Origin, dropped_since, path_of
from .training.progress import progress_display

_TRAINING_FLAGS = [field.name for field in fields(TrainOptions) if field.name not in ("without", "term")]


def train(
    log: Source,
    out: str | os.PathLike[str] = "model",
    items: Source | None = None,
    *,
    users: Source | None = None,
    events: Source | None = None,
    plugin: str | Sequence[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    **flags: Any,
) -> Ranker:
    """Train on a log, test the result, and add it to the model folder `out` as its next version.

    `log`, `items`, `users` and `events` are paths, or pandas, Polars or Arrow tables. The keywords are the
    flags of `jagrank train`, with `_` for `-`; a list may stand for "a,b". A mistake raises InputError.
    """
    from .logs.inputs import read_inputs  # with DuckDB

    def say(line: str) -> None:
        if progress:
            print(line, file=sys.stderr)

    reading, training = _share_out(flags, LOG_FLAGS | FILE_FLAGS, _TRAINING_FLAGS)
    training["device"] = str(training.get("device", TrainOptions.device))
    training["target_actions"] = comma_list(training.get("target_actions"))
    training |= {"text_model": os.fspath(training["text_model"])} if "text_model" in training else {}
    options = TrainOptions(**training)
    import_plugins([plugin] if isinstance(plugin, str) else plugin or ())
    check_architecture(options.settings(), device := choose_device(options.device))
    if options.arch == "transformer" and options.settings().width > MAX_WIDTH and device.type == "cpu":
        say(f"Past a width of {MAX_WIDTH}, a CPU serves without the fused kernel and the history cache.")
    respect_cpu_limit()

    inputs = read_inputs(log, items, users, events, reading)
    inputs.require_one_reading()
    if options.target_actions:
        inputs = _with_targets(inputs, options.target_actions, reading)
    elif "shown" in inputs.warnings:
        raise InputError(inputs.warnings["shown"])
    data = Data(inputs.log, inputs.files.get("item"), inputs.files.get("user"), inputs.events)
    say(" ".join([data.log.headline(), *(found.line for found in inputs.coverage.values())]))
    if isinstance(data.log, ImpressionLog):
        say(f"It will rank by {data.log.labels[0]!r}.")
    for warning in inputs.warnings.values():
        print(f"Warning: {warning}", file=sys.stderr)
    paths = {"items": path_of(items), "users": path_of(users), "events": path_of(events)}
    origin = Origin.of(
        data.log, {name: str(x) for name, x in reading.items()}, warnings=[*inputs.warnings.values()], **paths
    )
    _warn_of_drops(Path(out), origin, options)
    with progress_display(progress) as show:
        version, _ = choosing.train(data, Path(out), options, origin=origin, resume=resume, progress=show)
    return Ranker.load(out, version=version, device=device, cache_rows=options.cache_rows)


def _with_targets(inputs: Inputs, targets: tuple[str, ...], flags: dict[str, Any]) -> Inputs:
    """An action that --target-actions names is wanted, whatever its name or its place on a scale."""
    keys = set(map(action_key, targets))

    def mended(log: EventLog) -> EventLog:
        dislikes = tuple(name for name in log.dislikes if action_key(name) not in keys)
        if "dislikes" in flags and dislikes != log.dislikes:
            raise InputError("--target-actions and --dislikes name the same action")
        return replace(log, dislikes=dislikes)

    return inputs._replace(
        log=mended(inputs.log) if isinstance(inputs.log, EventLog) else inputs.log,
        events=inputs.events and mended(inputs.events),
        warnings={kind: text for kind, text in inputs.warnings.items() if kind != "shown"},
    )


def _warn_of_drops(folder: Path, origin: Origin, options: TrainOptions) -> None:
    with suppress(InputError, LookupError, TypeError):  # there is no version yet, or its report is damaged
        previous = accepted_in(folder)[-1]
        if dropped := ", ".join(dropped_since(report_of(folder, previous), origin, options)):
            advice = "`jagrank retrain` keeps a version's settings"
            print(
                f"Warning: version {previous} had {dropped}, which this run leaves out; {advice}.",
                file=sys.stderr,
            )


def _share_out(flags: dict[str, Any], *groups: Iterable[str]) -> list[dict[str, Any]]:
    """The flags of each group, as the command line would give them."""
    known = [name for group in groups for name in group]
    if strange := [name for name in flags if name not in known]:
        raise TypeError(f"train() has no keyword {strange[0]!r}; the flags are {', '.join(known)}")

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return value.item() if isinstance(value, np.generic) else value

    given = {name: plain(value) for name, value in flags.items() if value is not None}
    return [{name: given[name] for name in group if name in given} for group in groups]
