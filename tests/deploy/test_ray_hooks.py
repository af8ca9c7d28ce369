"""Ray's private names that service/replicas/cluster.py replaces. No test here starts Ray."""

import inspect

import pytest

from jagrank.models import InputError
from jagrank.service.replicas.cluster import private_hooks

CHANGED = "Ray has changed. Look for a public setting, or else mend service/replicas/cluster.py"


def test_ray_still_starts_its_dashboard_process_through_the_hook():
    node, _ = private_hooks()
    assert "self.start_api_server(" in inspect.getsource(node.start_head_processes), CHANGED
    assert inspect.getsource(node).count("services.start_api_server(") == 1, CHANGED


def test_ray_still_opens_a_replica_s_port_on_every_interface_through_the_hook():
    _, replica = private_hooks()
    assert 'add_port_to_grpc_server(self._server, "[::]:0")' in inspect.getsource(replica), CHANGED


@pytest.mark.parametrize(("owner", "name"), [(0, "start_api_server"), (1, "add_port_to_grpc_server")])
def test_a_ray_without_a_hook_is_refused(monkeypatch, owner, name):
    monkeypatch.delattr(private_hooks()[owner], name)
    with pytest.raises(InputError, match="cannot be kept on loopback"):
        private_hooks()
