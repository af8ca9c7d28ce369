"""The manual's commands, run as they are written."""

import json
import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

from tests.servers import serving
from tests.service.test_cli import jagrank  # noqa: F401

DOCS = Path(__file__).parents[2] / "docs"


def test_the_loop_of_impressions(jagrank, news, tmp_path, monkeypatch):  # noqa: F811
    loop = (DOCS / "impressions.md").read_text().split("\n## ")[1]
    variable, *lines = "".join(re.findall(r"```sh\n(.*?)```", loop, re.DOTALL)).splitlines()
    monkeypatch.chdir(shutil.copytree(news, tmp_path / "site", ignore=shutil.ignore_patterns("model")))
    with ExitStack() as stack:
        for line in lines:
            program, *words = shlex.split(line.replace("$COLUMNS", variable.split('"')[1]))
            if words[0] == "serve":
                server = stack.enter_context(serving(Path(words[1])))
            elif program == "curl":
                reply = server.post(words[0].partition("/")[2], json=json.loads(words[2])).raise_for_status()
            else:
                assert not jagrank(*words)[0]
        assert reply.json()["model_version"] == 2
        assert server.rank(user="ada").json()["history"]["used"] == 1


def test_the_calls_of_the_catalogue(model):
    calls = re.findall(r"curl localhost:8000(\S+) -d '(.*)'", (DOCS / "catalogue.md").read_text())
    with serving(model) as server:
        stored, ruled, similar = (
            server.post(path, content=body).raise_for_status().json() for path, body in calls
        )
    assert stored == {"stored": 2}
    assert [(found["item"], found["because"]) for found in ruled["items"]] == [("sku-9", ["pro-tent-green"])]
    assert sum(found["item"].startswith("pro-") for found in similar["items"]) == 2
