"""Behind a real nginx, and over TLS and both kinds of address."""

import socket
import ssl
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
import torch

from jagrank.models.errors import InputError
from jagrank.models.memory import memory_size
from jagrank.models.threads import respect_cpu_limit
from jagrank.service.http.accepting import listen
from jagrank.service.options import ServeOptions
from tests.servers import Client, eventually, free_port, program, serving

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{}}
http {{
    access_log off; client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    upstream rankers {{
        server 127.0.0.1:{0} max_fails=0;
        server 127.0.0.1:{1} max_fails=0;
        keepalive 16;
    }}
    server {{
        listen 127.0.0.1:{2};
        location /ranking/ {{
            proxy_pass http://rankers/;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_next_upstream error http_503 non_idempotent;
        }}
    }}
}}
"""
KEY = {"Authorization": "Bearer secret"}


def test_a_rolling_restart_behind_a_prefix_fails_no_request(model, tmp_path):
    *ports, front = free_port(), free_port(), free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.format(*ports, front))
    stacks, done = [ExitStack(), ExitStack()], threading.Event()

    def start(number):
        stacks[number].enter_context(
            serving(model, port=ports[number], root_path="/ranking", api_key="secret")
        )

    def ask(_):
        with Client(f"http://127.0.0.1:{front}/ranking", headers=KEY) as client:
            return Counter(
                client.rank(history=["pro-tent-green"]).status_code for _ in iter(done.is_set, True)
            )

    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        for number in 0, 1:
            stack.enter_context(stacks[number])
            start(number)
        nginx = stack.enter_context(subprocess.Popen([program("nginx"), "-p", tmp_path, "-c", "nginx.conf"]))
        stack.callback(nginx.terminate)
        stack.callback(done.set)
        eventually((tmp_path / "nginx.pid").exists)
        with Client(f"http://127.0.0.1:{front}/ranking") as client:
            assert client.get("/openapi.json").json()["servers"] == [{"url": "/ranking"}]
            assert [client.get(path).status_code for path in ("/", "/health/ready", "/v1/models")] == [
                200,
                200,
                401,
            ]
        statuses = pool.map(ask, range(3))
        for number in 0, 1:
            stacks[number].close()
            start(number)
        done.set()
        assert set(sum(statuses, Counter())) == {200}


def test_https(model, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *request.split(), "-out", cert, "-keyout", key], check=True)
    with pytest.raises(InputError, match="--tls-key"):
        ServeOptions(model, tls_cert=cert)
    with serving(model, tls_cert=cert, tls_key=key) as plain:
        with Client(
            plain.url.replace("http", "https"), verify=ssl.create_default_context(cafile=cert)
        ) as client:
            assert client.rank(top_k=1).status_code == 200
        with pytest.raises(httpx.TransportError):
            plain.rank()


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_the_any_address_of_ipv6_takes_ipv4_too():
    with listen("::", 0) as listener:
        socket.create_connection(("127.0.0.1", listener.getsockname()[1])).close()


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "150000 100000\n", "memory.max": "4096\n"},
        {
            "cpu/cpu.cfs_quota_us": "150000\n",
            "cpu/cpu.cfs_period_us": "100000\n",
            "memory/memory.limit_in_bytes": "4096\n",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_container_s_limits_are_read(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    asked = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", asked.append)
    respect_cpu_limit(tmp_path)
    assert (asked, memory_size(tmp_path)) == ([1], 4096)
