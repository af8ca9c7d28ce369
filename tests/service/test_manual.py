"""The manual's commands, run as they are written."""

import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path
from random import Random

import pytest

from tests.servers import eventually, serving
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


@pytest.mark.parametrize("page", ["README.md", "docs/http-api.md", "docs/clients.md"])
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

    for page in *ROOT.glob("*.md"), *DOCS.rglob("*.md"):
        for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text()):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, link)


def follow(guide, jagrank, stack, server=None, after_call=lambda reply: None):  # noqa: F811
    """Runs a guide's commands in the working folder. Returns its server, and the replies."""
    variable, replies = "", []
    for line in "".join(blocks(f"docs/guides/{guide}.md", "sh")).splitlines():
        program, *words = shlex.split(line.replace("$COLUMNS", variable))
        if program.startswith("COLUMNS="):
            variable = program.partition("=")[2]
        elif words[0] == "serve":
            server = stack.enter_context(serving(Path(words[1])))
        elif program == "curl":
            method, address, body = (*words[1:3], None) if words[0] == "-X" else ("POST", words[0], words[2])
            replies.append(
                server.request(method, address.partition("/")[2], content=body).raise_for_status().json()
            )
            after_call(replies[-1])
        else:
            assert not jagrank(*words)[0]
    return server, replies


@pytest.fixture
def start_of(tmp_path, monkeypatch):
    """Copies a site's files to a new working folder, with only so many rows of its log."""

    def copy(site, log, rows):
        monkeypatch.chdir(shutil.copytree(site, tmp_path / "site", ignore=shutil.ignore_patterns("model")))
        Path(log).write_text("".join((site / log).read_text().splitlines(True)[: 1 + rows]))

    return copy


def test_the_guide_to_orders(jagrank, shop, start_of):  # noqa: F811
    start_of(shop, "events.csv", 200)
    with ExitStack() as stack:
        _, (_, own, basket, erased, _) = follow("orders", jagrank, stack)
    assert (own["history"]["used"], erased) == (1, {"erased": 1})
    assert {"pro-tent-green", "pro-mug-red"}.isdisjoint(one["item"] for one in basket["items"])


def test_the_guide_to_feeds(jagrank, news, start_of):  # noqa: F811
    start_of(news, "impressions.csv", 1_200)
    with ExitStack() as stack:
        server, (*_, page, loaded) = follow("feed", jagrank, stack)
        assert (loaded["model_version"], server.rank(user="ada").json()["history"]["used"]) == (2, 1)
    assert {"just-out", "article-98"}.isdisjoint(one["item"] for one in page["items"])


def test_the_guide_from_events_to_impressions(jagrank, shop, start_of):  # noqa: F811
    start_of(shop, "events.csv", 200)
    assert not jagrank("train", "events.csv", "--items", "items.csv", "--out", "model", "--epochs", "1")[0]
    items, draw = (
        [line.partition(",")[0] for line in Path("items.csv").read_text().splitlines()[1:21]],
        Random(0),
    )

    def report(users):
        pages = [{"id": f"{draw.random()}", "user": f"u{n}", "items": draw.sample(items, 5)} for n in users]
        clicks = [
            {"user": x["user"], "item": min(x["items"]), "action": "click", "impression": x["id"]}
            for x in pages
        ]
        server.post("/v1/impressions", json={"impressions": pages}).raise_for_status()
        server.post("/v1/events", json={"events": clicks}).raise_for_status()

    with serving(Path("model")) as server:
        for first in range(40):
            report(range(first, first + 5))
        _, (*_, split) = follow("impressions-from-events", jagrank, None, server, lambda _: report(range(20)))
        assert split["shares"] == {"1": 0.5, "2": 0.5}
        eventually(
            lambda: server.get("/v1/models").json() == {"versions": [1, 2], "model_version": 2, "pinned": 2}
        )
        ranked = [one["item"] for one in server.rank(candidates=items).json()["items"]]
    assert ranked.index(min(items)) < ranked.index(max(items))


def test_the_guide_to_search(jagrank, search, start_of):  # noqa: F811
    start_of(search, "searches.csv", 16 * 150)
    with ExitStack() as stack:
        _, (_, by_revenue, _, stored) = follow("search", jagrank, stack)
    revenues = [one["values"]["revenue"] for one in by_revenue["items"]]
    assert revenues == sorted(revenues, reverse=True) and stored["stored"] == 2


def test_the_calls_of_the_catalogue(model):
    calls = re.findall(r"curl localhost:8000(\S+) -d '(.*)'", (DOCS / "catalogue.md").read_text())
    with serving(model) as server:
        stored, ruled, similar = (
            server.post(path, content=body).raise_for_status().json() for path, body in calls
        )
    assert stored == {"stored": 2}
    assert [(found["item"], found["because"]) for found in ruled["items"]] == [("sku-9", ["pro-tent-green"])]
    assert sum(found["item"].startswith("pro-") for found in similar["items"]) == 2
