"""`python kserve_caller.py URL CALLS` prints the scores that KServe's client gets, as JSON and as binary."""

import asyncio
import json
import sys
from itertools import product

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput


def tensor(name, ids, binary):
    made = InferInput(name, [len(ids)], "BYTES")
    made.set_data_from_numpy(np.array(ids, object), binary)
    return made


async def main(url, calls):
    client, scores = InferenceRESTClient(RESTConfig(protocol="v2")), []
    assert await client.is_server_live(url) and await client.is_server_ready(url)
    assert await client.is_model_ready(url, "ranker")
    for (history, candidates), binary_in, binary_out in product(calls, [False, True], [False, True]):
        inputs = [tensor("history", history, binary_in), tensor("candidates", candidates, binary_in)]
        outputs = [RequestedOutput("scores", {"binary_data": binary_out})]
        reply = await client.infer(url, InferRequest("ranker", inputs, request_outputs=outputs), "ranker")
        scores.append(reply.outputs[0].as_numpy().tolist())
    await client.close()
    print(json.dumps(scores))


asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
