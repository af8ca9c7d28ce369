"""The manual's commands, run as they are written."""

import json
import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.servers import serving
from tests.service.test_cli import jagrank  # noqa: F401

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page, program):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(f"{program} ")]


@pytest.mark.parametrize(
    ("page", "log", "items"),
    [("README.md", "ratings.csv", "movies.csv"), ("docs/training.md", "events.csv", "items.csv")],
)
def test_a_first_model(jagrank, shop, tmp_path, monkeypatch, capfd, page, log, items):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    Path(log).write_text("".join((shop / "events.csv").read_text().splitlines(True)[:200]))
    Path("requests.jsonl").write_text('{"history": ["pro-tent-green"]}\n')
    shutil.copy(shop / "items.csv", items)
    for words in commands(page, "jagrank"):
        if words[0] != "serve" and not {"--text-model", "--plugin", "--label"} & {*words}:  # tested apart
            assert not jagrank(*words)[0]
    exec(*blocks(page, "python"), {})
    assert "Ranking(model_version=2" in capfd.readouterr().out


@pytest.mark.parametrize("page", ["README.md", "docs/http-api.md"])
def test_calls_to_a_server(model, capfd, page):
    with serving(model) as server:
        for address, _, body in commands(page, "curl"):
            assert server.post(address.partition("/")[2], content=body).status_code == 200
        for code in blocks(page, "python") if page != "README.md" else ():
            exec(code.replace("8000", str(server.base_url.port)), {})
            assert re.search(r"\d\.\d", capfd.readouterr().out)


def test_the_readmes_impression_log(jagrank, news, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    (words,) = (words for words in commands("README.md", "jagrank") if "--label" in words)
    Path(words[1]).write_text("".join((news / "impressions.csv").read_text().splitlines(True)[:1_200]))
    code, printed = jagrank(*words)
    assert not code and "AUC" in printed


def test_the_first_example_of_the_kernels():
    exec(*blocks("docs/kernels.md", "python"), names := {})
    assert names["users"].shape == (3, 2, 64)


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]

    for page in *ROOT.glob("*.md"), *DOCS.glob("*.md"):
        for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, link)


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
