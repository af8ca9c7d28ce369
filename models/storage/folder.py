"""Adding a version to the model folder, by one rename, and loading one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..disk import flush, scratch_folder
from ..errors import InputError
from .model import Model, read_model, write_model
from .versions import REFUSED, accepted_in, take_number, versions_in

_log = logging.getLogger(__name__)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turns a refused write or a full disk into a message."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write a model to {folder}: {error.strerror or error}") from error


def add_version(folder: Path, model: Model, refusal: str | None = None) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder) as scratch:
        (draft := scratch / "version").mkdir()
        write_model(draft, model)
        if refusal:
            (draft / REFUSED).write_text(refusal + "\n", encoding="utf-8")
        for written in *draft.iterdir(), draft:
            flush(written)
        draft.rename(folder / str(version := take_number(folder)))
        flush(folder)
        return version


def load_version(folder: Path, version: int | None = None) -> tuple[int, Model]:
    """That version, or else the newest that loads and was not refused."""
    failures: list[InputError] = []
    for number in _candidates(folder, version):
        try:
            model = read_model(folder / str(number))
        except InputError as failure:
            failures.append(failure)
        else:
            for failure in failures:
                _log.warning(
                    "%s; using version %d", str(failure), number
                )  # the error would keep frames alive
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
    if not (candidates := accepted_in(folder)[::-1] if version is None else [version]):
        raise InputError(f"`retrain` refused every version in {folder}; name one, or `jagrank promote` it")
    return candidates
