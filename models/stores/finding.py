"""Finding a model folder's store when none is named.

A server notes its store in the folder's `stores.txt`: one a line, the latest last, and with no password.
A folder with no such file has only ever used its own `store.db`.
"""

import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from ..disk import written_whole
from ..errors import InputError, StoreError
from . import DEFAULT_STORE, is_redis, open_store
from .pins import Pins

STORES = "stores.txt"
_log = logging.getLogger(__name__)


def find_location(named: str | None, folder: Path) -> str | None:
    """For `open_store`: the one that is named, or a running server's, or else the latest server's."""
    if named is not None or not (lines := _lines_in(folder)):
        return named
    in_use = [line for line in lines if len(lines) > 1 and _is_in_use(line, folder)]
    if len(in_use) > 1:
        raise StoreError(f"{folder} is being served with {' and with '.join(in_use)}; name one with --store")
    return _location_of((in_use or lines)[-1])


def pinned_version(named: str | None, folder: Path, channel: str | None) -> int | None:
    with closing(open_store(find_location(named, folder), folder)) as store:
        return Pins(store, folder, channel).read_to_choose().version


def other_locations(location: str | None, folder: Path) -> Iterator[str | None]:
    """The stores besides this one that may hold a pin of the folder's."""
    for line in dict.fromkeys([DEFAULT_STORE, *_lines_in(folder)]):
        if line != line_for(location, folder):
            yield _location_of(line)


def note_store(location: str | None, folder: Path) -> None:
    lines, own = _lines_in(folder), line_for(location, folder)
    if own == (lines or [DEFAULT_STORE])[-1]:
        return
    if lines:
        _log.warning("%s last used the store %s, and now uses %s", folder, lines[-1], own)
    elif (folder / DEFAULT_STORE).exists() or _is_in_use(DEFAULT_STORE, folder):
        lines = [DEFAULT_STORE]
    # A server on a read-only folder shows itself by its lock instead.
    with suppress(OSError, InputError), written_whole(folder / STORES, private=False) as draft:
        draft.write_text("".join(f"{line}\n" for line in [*(x for x in lines if x != own), own]), "utf-8")


def line_for(location: str | None, folder: Path) -> str:
    """The location as it may be written down or shown."""
    if location is None:
        return DEFAULT_STORE
    if not is_redis(location):
        path = Path(location).resolve()
        return DEFAULT_STORE if path == (folder / DEFAULT_STORE).resolve() else str(path)
    url = urlsplit(location)
    query = urlencode([(name, value) for name, value in parse_qsl(url.query) if "password" not in name])
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}{'?' if query else ''}{query}"


def _lines_in(folder: Path) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return [line for line in (folder / STORES).read_text("utf-8").splitlines() if line.strip()]
    return []


def _location_of(line: str) -> str | None:
    return None if line == DEFAULT_STORE else line


def _is_in_use(line: str, folder: Path) -> bool:
    with suppress(StoreError), closing(open_store(_location_of(line), folder)) as store:
        return bool(Pins(store, folder).served(any_channel=True))
    return False
