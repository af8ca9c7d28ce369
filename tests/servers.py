"""Real servers on loopback, for tests."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from jagrank.service.core import Service
from jagrank.service.http.server import Server
from jagrank.service.options import ServeOptions

JAGRANK = (sys.executable, "-m", "jagrank.service")


def eventually(condition, seconds=120):
    """Poll until it gives something true, and return that. The limit only ends a hang."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(name):
    """Its path. CI installs every program, so there a missing one fails."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


class Client(httpx.Client):
    def __init__(self, url, **settings):
        super().__init__(base_url=url, trust_env=False, timeout=120, **settings)
        self.url = url

    def rank(self, **body):
        return self.post("/v1/rank", json=body)

    def metric(self, sample):
        (line,) = (line for line in self.get("/metrics").text.splitlines() if line.startswith(f"{sample} "))
        return float(line.split()[-1])


@contextmanager
def serving(folder, *, before_start=None, wait=True, **options):
    """The app on a real socket, in this process. The client has `service`, `running`, `gate` and `roster`."""
    service = Service(ServeOptions(folder, **options))
    if before_start:
        before_start(service)
    server = Server(service)
    with socket.create_server(("127.0.0.1", options.get("port", 0))) as listener:
        thread = threading.Thread(target=server.run_on, args=(listener,))
        thread.start()
        try:
            with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
                client.service, client.running = service, server
                client.gate, client.roster = server.app.gate, server.roster
                if wait:
                    eventually(lambda: service.warm or service.failure)
                    assert service.failure is None, service.failure
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def server_process(*arguments, env=None):
    """`jagrank ARGUMENTS --port 0`, once it is ready. The client has the `process` and its `log()` too."""
    with tempfile.NamedTemporaryFile() as output:
        command = [*JAGRANK, *map(str, arguments), "--port", "0"]
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | (env or {}))
        log = Path(output.name).read_text
        try:
            eventually(lambda: "Ready" in log() or process.poll() is not None, 300)
            assert process.poll() is None, log()
            with Client(re.search(r"Listening on (\S+)", log())[1]) as client:
                client.process, client.log = process, log
                yield client
        finally:
            process.kill()
            process.wait()


class RedisServer:
    """By default, with the persistence that the manual asks for."""

    def __init__(self, folder, settings="--appendonly yes --appendfsync always"):
        self._folder, self._settings, self.port = folder, settings, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        import redis

        settings = f"--bind 127.0.0.1 --port {self.port} {self._settings}".split()
        self.process = subprocess.Popen(
            [program("redis-server"), *settings], cwd=self._folder, stdout=subprocess.DEVNULL
        )

        def answers():
            try:
                with redis.Redis.from_url(self.url) as client:
                    return client.dbsize() >= 0
            except redis.RedisError:
                return False

        eventually(answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
