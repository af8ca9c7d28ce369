"""The Ray cluster under the replicas.

Ray has no setting for two things that keep a local cluster to its own machine, so two of its private names
are replaced here. They tie this module to Ray's minor version; tests/deploy/test_ray_hooks.py checks both.
"""

import math
import os
from contextlib import suppress
from typing import Any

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
    except ImportError as error:
        raise InputError('--replicas needs the extra `ray`: pip install ".[ray]" in a checkout') from error
    if address == "local":
        # With the dashboard and usage statistics off, this process has no work left, yet it would still
        # ask the clouds' metadata addresses where it runs.
        node, _ = private_hooks()
        node.start_api_server = lambda *_, **__: None
    ray.init(address, include_dashboard=False)
    return ray


def keep_replica_on_loopback() -> None:
    """Ray opens a gRPC port for each replica on every interface, even in a cluster that is on loopback."""
    import ray.util

    if is_loopback(ray.util.get_node_ip_address()):
        _, replica = private_hooks()
        bind = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: bind(server, "127.0.0.1:0")


def private_hooks() -> tuple[Any, Any]:
    """The owners of the two names. A Ray that lacks one is refused, and not started with a door open."""
    with suppress(ImportError):
        from ray._private.node import Node
        from ray.serve._private import replica

        if hasattr(Node, "start_api_server") and hasattr(replica, "add_port_to_grpc_server"):
            return Node, replica
    raise InputError(
        'this release of Ray cannot be kept on loopback; pip install ".[ray]", or set RAY_ADDRESS'
    )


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
