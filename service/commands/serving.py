"""`jagrank serve`."""

import os
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo

from ...models.errors import InputError, StoreError
from ...models.networks.settings import Precision
from ...models.storage.versions import versions_in
from ...models.stores.finding import note_store
from ...models.stores.retention import parse_retention, set_retention
from ...models.stores.store import LossyStore
from ..options import ServeOptions, parse_workers
from .stores import AllowLossyStore, Channel, KeepImpressions, flag
from .training import Device, Plugins

Port = Annotated[int, flag("port", "0 takes a free one.", min=0, max=65_535)]
Host = Annotated[str, flag("host", "The address to listen on.")]
ServingDevice = Annotated[Device, flag("device", "auto takes a GPU if there is one.")]
WorkerCount = Annotated[
    str, flag("workers", "Processes behind the port; auto is one for each core.", metavar="N|auto")
]


def serve(
    folder: Annotated[Path, Argument(metavar="DIR", envvar="JAGRANK_MODEL", help="The model folder.")],
    version: Annotated[int | None, flag("version", "By default, the pinned one, or else the newest.")] = None,
    host: Host = ServeOptions.host,
    port: Port = ServeOptions.port,
    device: ServingDevice = "auto",
    workers: WorkerCount = "1",
    max_batch_tokens: Annotated[
        int | None, flag("max-batch-tokens", "A batch's events and candidates.", min=1)
    ] = None,
    max_queue: Annotated[
        int, flag("max-queue", "Requests that may wait; more get 429.", min=1)
    ] = ServeOptions.max_queue,
    cache_rows: Annotated[int | None, flag("cache-rows", "The embedding cache's size.", min=1)] = None,
    history_cache_mb: Annotated[
        int, flag("history-cache-mb", "Room for encoded histories; 0 for none.", min=0, max=1 << 20)
    ] = ServeOptions.history_cache_mb,
    retrieval: Annotated[
        Literal["exact", "index"], flag("retrieval", "How a shortlist is drawn from the whole catalogue.")
    ] = ServeOptions.retrieval,
    precision: Annotated[
        Precision, flag("precision", "Of the network's products. Less is faster, and moves scores a little.")
    ] = ServeOptions.precision,
    store: Annotated[
        str | None, flag("store", "A SQLite path or a redis:// URL. By default, DIR/store.db.")
    ] = None,
    channel: Channel = None,
    keep_impressions: KeepImpressions = None,
    allow_lossy_store: AllowLossyStore = False,
    api_key: Annotated[str | None, flag("api-key", "Callers must send it as a bearer token.")] = None,
    allow_host: Annotated[
        list[str] | None,
        flag("allow-host", "Answer only to loopback and this Host. May be repeated.", metavar="NAME"),
    ] = None,
    keep_alive: Annotated[
        int, flag("keep-alive", "How long an idle connection stays open.", min=1, metavar="SECONDS")
    ] = int(ServeOptions.keep_alive),
    tls_cert: Annotated[Path | None, flag("tls-cert", "Serve HTTPS with this certificate chain.")] = None,
    tls_key: Annotated[Path | None, flag("tls-key", "Its private key, if that is in another file.")] = None,
    root_path: Annotated[str, flag("root-path", "The prefix that a proxy removes, such as /ranking.")] = "",
    access_log: Annotated[bool, flag("access-log", "Log a line for every request.")] = False,
    plugin: Plugins = None,
    replicas: Annotated[
        int | None, flag("replicas", "Run this many on Ray Serve. They need a Redis store.", min=1)
    ] = None,
    direct: Annotated[
        bool | None,
        Option(
            "--direct/--no-direct",
            envvar="JAGRANK_DIRECT",
            help="Replicas take connections themselves, and not through Ray's proxy. The default on Linux.",
        ),
    ] = None,
    metrics_port: Annotated[
        int | None,
        flag(
            "metrics-port", "The first of the replicas' own ports. By default, --port + 1.", min=1, max=65_000
        ),
    ] = None,
) -> None:
    """Serve a model folder over HTTP."""
    # Typer takes an empty variable for an unset one, which would leave the server open.
    api_key = os.environ.get("JAGRANK_API_KEY") if api_key is None else api_key
    options = ServeOptions(
        folder,
        version=version,
        host=host,
        port=port,
        device=device,
        max_batch_tokens=max_batch_tokens,
        max_queue=max_queue,
        cache_rows=cache_rows,
        history_cache_mb=history_cache_mb,
        store=store,
        api_key=api_key,
        access_log=access_log,
        plugins=plugin or (),
        allow_lossy_store=allow_lossy_store,
        allowed_hosts=allow_host or (),
        channel=channel,
        retrieval=retrieval,
        precision=precision,
        keep_alive=keep_alive,
        tls_cert=tls_cert,
        tls_key=tls_key,
        root_path=root_path.rstrip("/"),
    )
    asked = parse_workers(workers)
    if replicas and asked not in (1, "auto"):
        raise InputError("--workers and --replicas are two ways to run several processes; choose one")
    if direct and not replicas:
        raise InputError("--direct goes with --replicas; a single server has no proxy")
    if metrics_port and not replicas:
        raise InputError("--metrics-port goes with --replicas; a single server has /metrics on --port")

    _prepare_store(options, keep_impressions)
    if replicas:
        from ..replicas.deployment import serve as serve_replicas

        serve_replicas(options, replicas, metrics_port, sys.platform == "linux" if direct is None else direct)
    else:
        from ..workers import launch, sizing

        options = replace(options, device=sizing.serving_device(device, options.folder, options.version))
        launch.serve(options, sizing.count_workers(asked, options.device, options.folder, options.version))


def _prepare_store(options: ServeOptions, keep_impressions: str | None) -> None:
    """Once for the whole server, so that a worker which starts later undoes nobody's change."""
    versions_in(options.folder)  # refuses what is not a folder
    with closing(options.open_store()) as store:
        try:
            store.settings()
        except LossyStore:
            raise
        except StoreError:
            pass  # a store that is only down need not stop the start, and is checked once it answers
        else:
            note_store(options.store, options.folder)
        if keep_impressions and (change := set_retention(store, parse_retention(keep_impressions))):
            echo(change, err=True)
