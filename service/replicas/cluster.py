"""The Ray cluster under the replicas. Two patches, for want of settings, tie this to Ray's minor version."""

import math
import os
from typing import Any
from unittest.mock import patch

from ...models.errors import InputError
from ..options import is_loopback


def start_ray() -> Any:
    """Joins the cluster at RAY_ADDRESS, or else starts one that keeps to loopback."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    # Ray reads these on import.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this binds Ray to loopback
        os.environ.setdefault("RAY_worker_niceness", "0")  # or replicas would yield to every other process
    try:
        import ray.serve
        from ray._private.node import Node
    except ImportError as error:
        raise InputError('--replicas needs the extra `ray`: pip install ".[ray]" in a checkout') from error
    # With the dashboard and usage statistics off, this process has no work left, yet it would still
    # ask the clouds' metadata addresses where it runs.
    with patch.object(Node, "start_api_server"):
        ray.init(address, include_dashboard=False)
    return ray


def keep_replica_on_loopback() -> None:
    """Ray opens a gRPC port for each replica on every interface, even in a cluster that is on loopback."""
    import ray.util
    from ray.serve._private import replica

    if is_loopback(ray.util.get_node_ip_address()):
        bind = replica.add_port_to_grpc_server  # pyright: ignore
        replica.add_port_to_grpc_server = lambda server, _: bind(server, "127.0.0.1:0")  # pyright: ignore


def share_of(nodes: list[dict[str, Any]], count: int, device: str) -> dict[str, float]:
    """A replica's even share of a machine. Ray sizes its thread pool by it, and gives it at most one GPU."""
    machines = [node["Resources"] for node in nodes if node["Alive"] and "CPU" in node["Resources"]]
    with_gpus = [machine for machine in machines if "GPU" in machine and device != "cpu"]
    machines = with_gpus or machines
    neighbours = math.ceil(count / len(machines))

    def share(resource: str) -> float:
        units = min(machine[resource] for machine in machines)
        return units // neighbours or math.floor(100 / math.ceil(neighbours / units)) / 100

    return {"num_cpus": share("CPU"), "num_gpus": min(1, share("GPU")) if with_gpus else 0}
