import json
import signal
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from jagrank.service.cli import main
from tests.models.test_ranker import IDS
from tests.servers import eventually, server_process
from tests.service.test_ranking import raw_request


@pytest.fixture
def jagrank(monkeypatch, capfd):
    """Runs a command here, to save starting Python. Gives its exit code or message, and its output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jagrank", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capfd.readouterr().out

    return run


def test_from_a_log_to_rankings_and_back(jagrank, shop, tmp_path):
    log, model, page = shop / "events.csv", tmp_path / "model", tmp_path / "report.html"
    events = len(log.read_text().splitlines()) - 1
    assert json.loads(jagrank("inspect", log, "--json")[1])["events"] == events
    assert "users by history length" in jagrank("inspect", log, "--action-col", "none")[1]

    choices = "--epochs", 1, "--split", "time", "--target-actions", "cart,purchase", "--cache-rows", 800
    code, output = jagrank("train", log, "--items", shop / "items.csv", "--out", model, *choices)
    report = json.loads(jagrank("report", model, "--json", "--html", page)[1])
    assert (code, report["split"]) == (0, "time")
    assert f"{report['model']['ndcg@10']:.4f}" in output
    assert page.read_text().count("<svg") == 3

    assert jagrank("import", log, model)[1].startswith(f"Stored {events:,} events")
    assert len(jagrank("export", model)[1].splitlines()) == events + 1
    (tmp_path / "requests").write_text('{"user": "shopper-0"}\n\n{"top_k": 0}\n{"candidates": [7]}\n')
    code, output = jagrank("rank", model, tmp_path / "requests")
    stored, failed, unknown = map(json.loads, output.splitlines())
    assert (code, failed["error"][:5], unknown["items"]) == (1, "top_k", [{"item": "7", "score": None}])
    assert stored["history"]["used"] > 1
    assert list(stored["items"][0]["actions"]) == ["cart", "purchase"]


def test_a_mistake_gets_one_message(jagrank, shop, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            "no such file": ("inspect", tmp_path / "nothing.csv"),
            "--user-col who: no column has that name": ("inspect", shop / "events.csv", "--user-col", "who"),
            "cannot write a model": ("train", shop / "events.csv", "--out", shop / "events.csv"),
            "holds no model versions": ("report", tmp_path),
            "No such file or directory": ("report", shop / "model", "--html", tmp_path / "a" / "b.html"),
            "there is no store": ("export", tmp_path),
            "must not be empty": ("serve", shop / "model", "--api-key", ""),
            "try another --port": ("serve", shop / "model", "--port", taken.getsockname()[1]),
        }
        for words, arguments in mistakes.items():
            assert words in jagrank(*arguments)[0]
    monkeypatch.setenv("JAGRANK_API_KEY", "")
    assert "must not be empty" in jagrank("serve", shop / "model")[0]


def test_variables_set_flags_and_sigterm_finishes_accepted_requests(shop):
    variables = {"JAGRANK_VERSION": "1", "JAGRANK_ACCESS_LOG": "1", "JAGRANK_PORT": "tcp://10.0.0.1:80"}
    with server_process("serve", shop / "model", env=variables) as server:
        body = json.dumps({"history": IDS[:9]}).encode()
        with raw_request(server, body[:5], announced=len(body)) as accepted:
            reply = server.rank()
            server.process.send_signal(signal.SIGTERM)

            def stopped_listening():
                with socket.socket() as probe:
                    return probe.connect_ex(accepted.getpeername())

            eventually(stopped_listening)
            accepted.sendall(body[5:])
            answer = accepted.makefile("rb").read()
        assert answer.startswith(b"HTTP/1.1 200") and b'"model_version":1' in answer
        assert server.process.wait() == 0
        assert f"[{reply.headers['X-Request-ID']}] POST /v1/rank 200" in server.log()
        assert "numba kernels" in server.log() or "triton kernels" in server.log()


def test_version(jagrank):
    assert jagrank("--version") == (0, f"jagrank {version('jagrank')}\n")


def test_the_command_line_starts_without_torch():
    check = "import sys, jagrank.service.cli, jagrank.models.logs.reader; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
