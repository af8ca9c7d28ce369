import gzip
import json
import os
import shutil
import subprocess
import tracemalloc
import zlib
from pathlib import Path

import gevent.monkey
import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from jagrank.service.commands.shop import ITEMS
from jagrank.service.errors import TooLarge
from jagrank.service.wire.bodies import inflate
from tests.servers import serving

IDS = [item for item, *_ in ITEMS]
HISTORY, CANDIDATES = IDS[:5], [IDS[30], "né/nowhere", IDS[7], IDS[30], IDS[500]]
LOWEST = np.finfo(np.float32).min
INFER, JSON_LENGTH = "/v2/models/ranker/infer", "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def server(shop, tmp_path_factory):
    with serving(shutil.copytree(shop / "model", tmp_path_factory.mktemp("v2") / "model")) as server:
        yield server


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        yield client


def inputs(binary=True, **lists):
    return [
        triton.InferInput(name, [len(ids)], "BYTES").set_data_from_numpy(np.array(ids, object), binary)
        for name, ids in lists.items()
    ]


def expected(ranker, history, candidates):
    scores = {ranked.item: ranked.score for ranked in ranker.rank(history, candidates).items}
    return [LOWEST if scores[item] is None else scores[item] for item in candidates]


def tensor(**changes):
    return {"name": "candidates", "datatype": "BYTES", "shape": [1], "data": ["a"]} | changes


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.is_model_ready("ranker") and client.is_model_ready("ranker", "2")
    assert not client.is_model_ready("ranker", "1") and not client.is_model_ready("other")
    metadata = client.get_model_metadata("ranker")
    assert metadata == client.get_model_metadata("ranker", "2")
    assert metadata["versions"] == ["2"]
    assert [each["name"] for each in metadata["inputs"]] == ["history", "candidates"]
    assert metadata["outputs"] == [{"name": "scores", "datatype": "FP32", "shape": [-1]}]
    assert not gevent.monkey.is_module_patched("socket")  # or the server's threads would be greenlets


def test_a_cold_server_is_live_but_not_ready(server, client, monkeypatch):
    monkeypatch.setattr(server.service, "warm", False)
    assert client.is_server_live()
    assert not client.is_server_ready() and not client.is_model_ready("ranker")


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary_out", [None, True, False])
@pytest.mark.parametrize("binary_in", [True, False])
def test_scores_keep_the_candidates_order(client, ranker, binary_in, binary_out, compression):
    result = client.infer(
        "ranker",
        inputs(binary_in, history=HISTORY, candidates=CANDIDATES),
        outputs=None if binary_out is None else [triton.InferRequestedOutput("scores", binary_out)],
        request_id="call-1",
        request_compression_algorithm=compression,
    )
    np.testing.assert_allclose(result.as_numpy("scores"), expected(ranker, HISTORY, CANDIDATES), atol=1e-4)
    assert result.as_numpy("scores")[1] == LOWEST
    assert ("data" in result.get_output("scores")) == (binary_out is False)
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("call-1", "2")


def test_what_only_kserve_s_client_sends_is_accepted(server):
    empty = tensor(name="history", shape=[0], data=None, parameters={"binary_data_size": 0})
    assert (
        server.post(INFER, json={"id": "1", "model_name": "ranker", "inputs": [empty, tensor()]}).status_code
        == 200
    )


@pytest.mark.skipif(
    not os.environ.get("KSERVE_PYTHON"), reason="KSERVE_PYTHON names no Python that has kserve"
)
def test_kserve_s_client(server, ranker):
    """It needs older pandas, protobuf and psutil than the other tests get, so it has its own environment."""
    command = [os.environ["KSERVE_PYTHON"], Path(__file__).with_name("kserve_caller.py"), server.url]
    calls = [[HISTORY, CANDIDATES], [[], CANDIDATES]]
    printed = subprocess.check_output([*command, json.dumps(calls)], timeout=120)
    wanted = [expected(ranker, *call) for call in calls for _ in range(4)]
    np.testing.assert_allclose(np.float32(json.loads(printed)), wanted, atol=1e-4)


@pytest.mark.parametrize("binary", [True, False])
def test_empty_tensors(client, ranker, binary):
    popular = client.infer("ranker", inputs(binary, history=[], candidates=IDS[:3])).as_numpy("scores")
    np.testing.assert_allclose(popular, expected(ranker, [], IDS[:3]), atol=1e-4)
    nothing = client.infer("ranker", inputs(binary, history=HISTORY, candidates=[]))
    assert nothing.as_numpy("scores").shape == (0,)


@pytest.mark.parametrize("binary", [True, False])
def test_integer_ids_and_the_timeout_reach_the_request(client, server, monkeypatch, binary):
    seen, rank = [], server.service.rank
    monkeypatch.setattr(server.service, "rank", lambda *given: seen.append(given[0]) or rank(*given))
    history = triton.InferInput("history", [2], "INT64").set_data_from_numpy(np.array([7, -(2**62)]), binary)
    client.infer("ranker", [*inputs(candidates=IDS[:2]), history], timeout=59_999_001)
    assert (seen[0].history.items.tolist(), seen[0].candidates.tolist()) == (["7", str(-(2**62))], IDS[:2])
    assert seen[0].timeout_ms == 60_000


@pytest.mark.parametrize(
    ("model_name", "version", "candidates", "status", "text"),
    [
        ("other", "", ["a"], "404", "model: there is only 'ranker'"),
        ("ranker", "1", ["a"], "404", "version: 2 is being served"),
        ("ranker", "2", ["a", ""], "422", "candidates[1]: an id must have"),
        ("ranker", "", [b"\xff"], "422", "candidates[0]: an id must be valid Unicode"),
        ("ranker", "", ["a"] * 10_001, "422", "candidates.shape"),
    ],
)
def test_the_client_reads_errors(client, model_name, version, candidates, status, text):
    with pytest.raises(InferenceServerException) as caught:
        client.infer(model_name, inputs(candidates=candidates), model_version=version)
    assert caught.value.status() == status and caught.value.message().startswith(text)


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"inputs": []}, "inputs: candidates is required"),
        ({"inputs": [7]}, "inputs[0]: must be a JSON object"),
        ({"inputs": [tensor(name=["x"])]}, "inputs[0].name"),
        ({"inputs": [tensor(), tensor()]}, "inputs[1].name: candidates is given twice"),
        ({"inputs": [tensor(datatype="FP32")]}, "candidates.datatype"),
        ({"inputs": [tensor(datatype="INT64")]}, "candidates.data:"),
        ({"inputs": [tensor(data=[{"item": "a"}])]}, "candidates.data:"),
        ({"inputs": [tensor(shape=[1, 1])]}, "candidates.shape"),
        ({"inputs": [tensor(shape=[2])]}, "candidates: its data is not the 2"),
        ({"inputs": [tensor(parameters={"binary_data_size": 0})]}, "candidates: has both"),
        ({"outputs": [{"name": "logits"}]}, "outputs[0].name"),
        ({"parameters": []}, "parameters: must be"),
        ({"parameters": {"binary_data_output": 1}}, "parameters.binary_data_output"),
        ({"parameters": {"timeout": -1}}, "parameters.timeout"),
        ({"id": 7}, "id: must be a string"),
        ({"model_name": "other"}, "model_name: must be ranker"),
    ],
)
def test_a_bad_message_is_refused_by_field(server, changes, text):
    reply = server.post(INFER, json={"inputs": [tensor()]} | changes)
    assert reply.status_code == 422 and reply.json()["error"].startswith(text)


@pytest.mark.parametrize(
    ("datatype", "size", "raw", "text"),
    [
        ("INT64", 7, bytes(7), "candidates: its data"),
        ("INT64", 8, bytes(7), "candidates.parameters.binary_data_size"),
        ("INT64", -1, bytes(8), "candidates.parameters.binary_data_size"),
        ("INT64", 2**70, bytes(8), "candidates.parameters.binary_data_size"),
        ("INT64", 8, bytes(9), "body: it has more bytes"),
        ("BYTES", 5, b"\xff\xff\xff\xffa", "candidates: its data"),
        ("BYTES", 6, b"\x01\0\0\0ab", "candidates: its data"),
        ("BYTES", 0, b"", "candidates: its data"),
    ],
)
def test_bad_binary_data_is_refused(server, datatype, size, raw, text):
    sent = {"name": "candidates", "datatype": datatype, "shape": [1]}
    head = json.dumps({"inputs": [sent | {"parameters": {"binary_data_size": size}}]}).encode()
    reply = server.post(INFER, content=head + raw, headers={JSON_LENGTH: str(len(head))})
    assert reply.status_code == 422 and reply.json()["error"].startswith(text)


@pytest.mark.parametrize(
    ("headers", "body", "text"),
    [
        *(({JSON_LENGTH: length}, b"{}", JSON_LENGTH) for length in ("3", "-1", "x", "9" * 5000)),
        ({"Content-Encoding": "br"}, b"{}", "Content-Encoding"),
        ({"Content-Encoding": "gzip"}, b"{}", "body: not valid gzip"),
        ({"Content-Encoding": "deflate"}, zlib.compress(b"{}")[:-2], "body: must be exactly one"),
        ({"Content-Encoding": "deflate"}, zlib.compress(b"{}") + b"x", "body: must be exactly one"),
    ],
)
def test_bad_framing_is_refused(server, headers, body, text):
    reply = server.post(INFER, content=body, headers=headers)
    assert reply.status_code == 422 and reply.json()["error"].startswith(text)


def test_a_body_is_not_inflated_past_the_limit(server):
    body, headers = gzip.compress(bytes(64 << 20), 1), {"Content-Encoding": "gzip"}
    assert server.post(INFER, content=body, headers=headers).status_code == 413
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            inflate(body, "gzip")
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()
