"""Replicas on a Ray cluster of two hosts, one of which loses its replica under load.

`sudo python loadtests/cluster.py MODEL`. The hosts are network namespaces with no way out, and every process
ends with this one. It needs unshare, nsenter, ip and redis-server.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

import httpx
import psutil

HOSTS = "10.77.0.1", "10.77.0.2"
_LIMIT_SECONDS = 300


def main(model: str) -> None:
    other = _second_host()
    ray = (
        str(Path(sys.executable).with_name("ray")),
        "start",
        "--block",
        "--num-cpus=1",
        "--disable-usage-stats",
    )
    _start("redis-server", "--port", "6400", "--protected-mode", "no", "--appendonly", "yes")
    _start(*ray, "--head", "--include-dashboard=false", f"--node-ip-address={HOSTS[0]}")
    _start(*other, *ray, f"--address={HOSTS[0]}:6379", f"--node-ip-address={HOSTS[1]}")
    nodes = "import ray; ray.init('auto'); assert len(ray.nodes()) == 2"
    _until(lambda: not subprocess.run([sys.executable, "-c", nodes], capture_output=True).returncode)
    flags = f"--replicas 2 --host 0.0.0.0 --api-key key --store redis://{HOSTS[0]}:6400".split()
    os.environ["RAY_ADDRESS"] = f"{HOSTS[0]}:6379"
    _start(sys.executable, "-m", "jagrank.service", "serve", model, *flags)

    client = httpx.Client(headers={"Authorization": "Bearer key"}, trust_env=False)
    answers, numbers = Counter[str](), count()

    def post(host: str, path: str, body: object) -> bool:
        with suppress(httpx.TransportError):
            return client.post(f"http://{host}:8000{path}", json=body).is_success
        return False

    def visit() -> bool:
        """Whether the second host answered. If that fails, the first is tried, as by a load balancer."""
        event = {"events": [{"user": "ada", "item": "a", "id": (number := next(numbers))}]}
        for host in reversed(HOSTS):
            if post(host, "/v1/events", event) and post(host, "/v1/rank", {"user": "ada"}):
                answers[host] += 1
                return host == HOSTS[1]
        raise SystemExit(f"No host answered visit {number}.")

    _until(lambda: all(post(host, "/v1/rank", {}) for host in HOSTS))
    _until(lambda: visit() and answers[HOSTS[1]] == 100)
    _replica_in(other).kill()
    killed = time.monotonic()
    _until(lambda: not visit())
    _until(visit)
    stored = [client.get(f"http://{host}:8000/v1/users/ada/events").json()["events"] for host in HOSTS]
    print(f"The replica was back after {time.monotonic() - killed:.0f} s. Visits by host: {dict(answers)}.")
    if not len(stored[0]) == len(stored[1]) == min(answers.total(), 10_000):
        raise SystemExit("Events were lost or stored twice.")


def _second_host() -> list[str]:
    """What to put before a command to run it there."""
    holder = _start("unshare", "--net", "sleep", "infinity")
    _until(lambda: _network_of(holder.pid) != _network_of(os.getpid()))
    other = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    subprocess.run(f"ip link add wire type veth peer name wire netns {holder.pid}".split(), check=True)
    for prefix, host in zip(([], other), HOSTS, strict=True):
        for step in (f"address add {host}/24 dev wire", "link set wire up", "link set lo up"):
            subprocess.run([*prefix, "ip", *step.split()], check=True)
    return other


def _network_of(pid: int) -> int:
    return Path(f"/proc/{pid}/ns/net").stat().st_ino


def _replica_in(host: list[str]) -> psutil.Process:
    network = Path(host[1].partition("=")[2]).stat().st_ino
    replicas = (one for one in psutil.process_iter() if "ServeReplica" in " ".join(one.cmdline()))
    return next(one for one in replicas if _network_of(one.pid) == network)


def _start(*command: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def _until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _LIMIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("It took too long.")
        time.sleep(0.02)


if __name__ == "__main__":
    folder = str(Path(sys.argv[1]).resolve())
    if os.getpid() != 1:
        apart = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with tempfile.TemporaryDirectory() as scratch:
            again = [*apart, sys.executable, Path(__file__).resolve(), folder]
            sys.exit(subprocess.run(again, cwd=scratch, env=os.environ | {"RAY_TMPDIR": scratch}).returncode)
    main(folder)
