"""Our application under another supervisor: `python -m … FOLDER PORT uvicorn|gunicorn WORKERS`.

gunicorn forks, so it too loads the kernels once, before its workers start.
"""

import os
import sys
from pathlib import Path

import torch
from fastapi import FastAPI

from jagrank.service.core import Service
from jagrank.service.http.app import create_app
from jagrank.service.http.server import tune_interpreter
from jagrank.service.options import ServeOptions
from jagrank.service.workers.launch import rehearse

_PAUSE_SECONDS = 3_600  # a server is paused between its turns, which must not be taken for a hang


def _options() -> ServeOptions:
    return ServeOptions(Path(os.environ["JAGRANK_MODEL"]), history_cache_mb=0)


def application() -> FastAPI:
    app = create_app(Service(_options(), one_core=True))
    tune_interpreter()
    return app


def main(folder: str, port: str, supervisor: str, workers: str) -> None:
    os.environ.update(JAGRANK_MODEL=folder, OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    factory = "benchmarks.serving.supervisor_peer:application"
    if supervisor == "uvicorn":
        import uvicorn

        settings = {"port": int(port), "workers": int(workers), "access_log": False}
        uvicorn.run(factory, factory=True, timeout_worker_healthcheck=_PAUSE_SECONDS, **settings)
    else:
        from gunicorn.app.wsgiapp import run

        rehearse(_options())
        sys.argv[1:] = f"{factory}()", f"-b127.0.0.1:{port}", f"-w{workers}", "-kuvicorn_worker.UvicornWorker"
        sys.argv.append(f"-t{_PAUSE_SECONDS}")
        run()


if __name__ == "__main__":
    main(*sys.argv[1:])
