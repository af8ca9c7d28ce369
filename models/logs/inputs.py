"""A log together with its item file and its user file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import InputError
from .checks.coverage import Coverage, coverage
from .event_log import EventLog, ItemFile
from .impression_log import ImpressionLog
from .items import read_items, read_users
from .options import LogOptions, Source, TextOptions
from .reader import read_log


class Inputs(NamedTuple):
    log: EventLog | ImpressionLog
    files: dict[str, ItemFile]  # by role: "item" or "user"
    coverage: dict[str, Coverage]
    warnings: dict[str, str]

    def require_joins(self) -> None:
        for found in self.coverage.values():
            if not found.usable:
                raise InputError(found.warning)


def read_inputs(
    events: Source, items: Source | None, users: Source | None, flags: Mapping[str, Any]
) -> Inputs:
    """`flags` are the LOG_FLAGS and FILE_FLAGS that were given."""
    options = LogOptions.of(**flags)
    if users is not None and not options.impressions:
        raise InputError("--users is for impression logs; name the column of labels with --label")
    log = read_log(events, options)
    inputs = Inputs(log, {}, {}, dict(log.warnings))
    for role, read, source, ids in (
        ("item", read_items, items, log.item_ids),
        ("user", read_users, users, log.user_ids),
    ):
        if source is not None:
            file = read(source, TextOptions.of(flags, f"{role}s_"), log.columns[role] or "", ids, options.ids)
            inputs.files[role], inputs.coverage[role] = file, coverage(ids, file.ids, role)
            inputs.warnings.update(file.warnings)
            if warning := inputs.coverage[role].warning:
                inputs.warnings[f"{role}s"] = warning
    return inputs
