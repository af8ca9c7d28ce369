"""Starting a server, as one process or as workers that are forked from a prepared one."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial

import torch

from ...models.devices import choose_device
from ...models.memory import release_freed_memory, use_one_heap
from ...models.selfcheck import check_kernels, check_scores
from ..core import compile_readers
from ..engine.threaded_store import ThreadedStore
from ..engine.versions import Standing, Versions
from ..http import server
from ..http.accepting import listen, url_of
from ..options import ServeOptions
from .commons import Commons
from .supervisor import Supervisor
from .worker import work

_log = logging.getLogger(__name__)


def serve(options: ServeOptions, count: int, when_ready: Callable[[str], None] = lambda _: None) -> None:
    """Serve until SIGTERM or Ctrl-C. For several workers, this process must not have run a kernel yet."""
    if count == 1:
        server.serve(options, when_ready)
        return
    server.configure_logging()
    use_one_heap()
    torch.set_num_threads(1)  # also what makes the fork safe: OpenMP's threads do not survive one
    os.environ["OMP_NUM_THREADS"] = "1"  # for libraries that load later
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the commons are removed
    with listen(options.host, options.port) as listener, closing(Commons(count)) as commons:
        _log.info("Listening on %s", url := url_of(options, listener))
        standing = rehearse(options) if choose_device(options.device).type == "cpu" else None
        release_freed_memory()
        supervisor = Supervisor(listener, count, partial(work, options, commons, standing))
        supervisor.run(partial(when_ready, url), chore=commons.copies.drop_unused)


def rehearse(options: ServeOptions) -> Standing:
    """Compile once what each worker would, so that they share the code. A mistake gets one message, here."""
    _log.info("Preparing the kernels for the workers")
    store = ThreadedStore(options.open_store(), options.max_queue)
    with closing(store), closing(Versions(options, store)) as versions:
        check_kernels(versions.device)
        for served in versions.lineup.members.values():
            check_scores(served.ranker)
            if served.follower:
                served.follower.warm_up()
        compile_readers()
        return versions.standing
