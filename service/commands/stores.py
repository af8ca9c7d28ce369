"""The flags that say which store is meant, and how commands come by it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ...models.errors import InputError, StoreError
from ...models.storage.versions import is_served, versions_in
from ...models.stores import open_store
from ...models.stores.finding import find_location
from ...models.stores.pins import Pins
from ...models.stores.store import Store


def flag(name: str, text: str, **rules: Any) -> Any:
    """An option that an environment variable may set too."""
    return Option(f"--{name}", envvar=f"JAGRANK_{name.upper().replace('-', '_')}", help=text, **rules)


StoreFolder = Annotated[Path | None, Argument(metavar="[DIR]", help="The model folder whose store is meant.")]
StoreLocation = Annotated[
    str | None, flag("store", "A SQLite path or a redis:// URL. By default, the one that DIR is served with.")
]
Channel = Annotated[
    str | None,
    flag("channel", "Goes by the pin of this name, apart from the others on the store.", metavar="NAME"),
]
KeepImpressions = Annotated[
    str | None,
    flag(
        "keep-impressions",
        "Sets the store's retention, counted from arrival. A new store keeps everything.",
        metavar="DAYS|forever",
    ),
]
AllowLossyStore = Annotated[
    bool, flag("allow-lossy-store", "Accept a Redis with no append-only file, or one that evicts.")
]


def store_of(named: str | None, folder: Path | None, require_durable: bool = False) -> closing[Store]:
    """The one that is named, or else the folder's."""
    if named is None and not (folder and folder.is_dir()):
        raise InputError("name the model folder, or a store with --store")
    folder = folder or Path()
    return closing(open_store(find_location(named, folder), folder, require_durable=require_durable))


@contextmanager
def store_of_servers(named: str | None, folder: Path) -> Iterator[Store]:
    """For a command that acts on the folder's servers, so that any other store would mislead it."""
    versions_in(folder)  # refuses what is not a folder
    with store_of(named, folder) as store:
        if named is None and is_served(folder) and _has_no_server(store, folder):
            raise StoreError(f"a server runs from {folder} with another store; name that with --store")
        yield store


def _has_no_server(store: Store, folder: Path) -> bool:
    with suppress(StoreError):  # a managed Redis may not list its clients
        return not Pins(store, folder).served(any_channel=True)
    return False
