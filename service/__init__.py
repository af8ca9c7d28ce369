"""The ranking service, and a client for it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .client import ApiError, AsyncClient, Client

__all__ = ["ApiError", "AsyncClient", "Client"]


def __getattr__(name: str) -> Any:
    """The command line starts here too, and should not wait for httpx."""
    if name in __all__:
        from . import client

        return getattr(client, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
