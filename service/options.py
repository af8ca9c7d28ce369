"""What an operator can say about a server. Each field is a flag of `jagrank serve`."""

import ipaddress
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..models.errors import InputError
from ..models.networks.settings import Precision
from ..models.stores import open_store
from ..models.stores.store import Store

Workers = int | Literal["auto"]


@dataclass(frozen=True)
class ServeOptions:
    folder: Path
    version: int | None = None
    host: str = "127.0.0.1"
    port: int = 8000
    device: str = "auto"
    max_batch_tokens: int | None = None
    max_queue: int = 256
    cache_rows: int | None = None
    history_cache_mb: int = 128
    store: str | None = field(default=None, repr=False)  # a URL may hold a password
    api_key: str | None = field(default=None, repr=False)
    access_log: bool = False
    plugins: Sequence[str] = ()
    allow_lossy_store: bool = False
    allowed_hosts: Sequence[str] = ()
    channel: str | None = None
    retrieval: Literal["exact", "index"] = "exact"
    precision: Precision = "float32"
    keep_alive: float = 620  # seconds, which outlasts the idle limits of the common load balancers
    tls_cert: Path | None = None
    tls_key: Path | None = None
    root_path: str = ""

    def __post_init__(self) -> None:
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise InputError("--api-key (JAGRANK_API_KEY) must not be empty, and takes ASCII with no spaces")
        if not re.fullmatch(r"(/[\w.~-]+)*", self.root_path, re.ASCII):
            raise InputError(f"--root-path must be a path such as /ranking, not {self.root_path!r}")
        if self.tls_key and not self.tls_cert:
            raise InputError("--tls-key needs --tls-cert")
        if self.tls_cert:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                    self.tls_cert, self.tls_key, password=""
                )
            except OSError as error:
                advice = "they must be a certificate chain and its key, in PEM and with no password"
                raise InputError(f"--tls-cert and --tls-key: {advice} ({error.strerror})") from error

    def open_store(self) -> Store:
        return open_store(self.store, self.folder, require_durable=not self.allow_lossy_store)

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)


def parse_workers(text: str) -> Workers:
    if text == "auto":
        return text
    if not (re.fullmatch("[0-9]{1,4}", text) and 1 <= int(text) <= 1_024):
        raise InputError(f"--workers (JAGRANK_WORKERS) takes auto or a number from 1 to 1,024, not {text!r}")
    return int(text)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
