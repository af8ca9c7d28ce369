"""Telling which callers of a server with no key may be strangers. Those get no stored data, and no swap."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from ..options import ServeOptions, is_loopback

_PROXY_HEADERS = frozenset(
    (b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip")
)
_CLOSED = "so with no key it keeps stored data and model swaps closed"


class Strangers:
    def __init__(self, options: ServeOptions) -> None:
        self._keyed, self._exposed = options.api_key is not None, not options.on_loopback
        self._allowed_hosts = [host.lower() for host in options.allowed_hosts]
        self.is_own_host = lru_cache(64)(self._is_own_host)

    def refusal(self, headers: Mapping[bytes, bytes]) -> str | None:
        """Why this caller may be one, and the remedy."""
        if self._keyed:
            return None
        if self._exposed:
            return f"this server listens beyond loopback, {_CLOSED}; start it with --api-key"
        if not _PROXY_HEADERS.isdisjoint(headers):
            return f"this server was reached through a proxy, {_CLOSED}; start it with --api-key"
        # A site can point its own name at loopback, and its pages then count as this server's own.
        if not self.is_own_host(headers.get(b"host", b"localhost")):
            return (
                f"this server was reached under a Host that is not local, {_CLOSED}; "
                "start it with --api-key, or name that host with --allow-host"
            )
        # Any page open in a browser can send to loopback, and the browser names that page.
        if b"origin" in headers and not self.is_own_host(headers[b"origin"].partition(b"//")[2]):
            return f"this server was called by another site's page, {_CLOSED}; start it with --api-key"
        return None

    def _is_own_host(self, host_and_port: bytes) -> bool:
        try:
            host = urlsplit(f"//{host_and_port.decode('latin-1')}").hostname or ""
        except ValueError:
            return False
        return is_loopback(host) or any(fnmatchcase(host, allowed) for allowed in self._allowed_hosts)
