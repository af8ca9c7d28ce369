# ruff: noqa: F811
"""A program that follows the released manual keeps working: its commands and code, on today's source."""

import json
import re
import shlex
import shutil
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from jagrank.models.networks import architectures
from jagrank.service.replicas import deployment
from jagrank.service.workers import launch
from tests.models.test_text import table  # noqa: F401
from tests.servers import RedisServer, serving
from tests.service.test_cli import jagrank  # noqa: F401
from tests.service.test_retraining import site  # noqa: F401

_, *_parts = re.split(r"^## (\S+)$", Path(__file__).with_name("e8804a8.md").read_text(), flags=re.MULTILINE)
PAGES = {
    page: re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
    for page, text in zip(_parts[::2], _parts[1::2], strict=True)
}
EXAMPLES = {page: PAGES.pop(page)[0][1] for page in list(PAGES) if page.startswith("examples/")}
KEY = "sesame"


class Reader:
    """Types a page into the current folder. Until the page starts a server, one runs on `model`."""

    def __init__(self, jagrank, stack, monkeypatch, **stand_ins):
        self.jagrank, self.stack, self.replies, self.names = jagrank, stack, [], {}
        self.stand_ins = stand_ins | {"examples.": "released_examples.", "$KEY": KEY}
        self._server, self._serving, self._options = None, stack.enter_context(ExitStack()), {}
        # The command's flags are read as usual, and the server then runs in this process.
        for module in launch, deployment:
            monkeypatch.setattr(module, "serve", lambda options, *_: self._restart(vars(options).copy()))

    def follow(self, page):
        for language, block in PAGES[page]:
            if language == "python":
                port = self.server().base_url.port if "8000" in block else 0
                exec(block.replace("8000", str(port)), self.names)
            else:
                for line in block.splitlines():
                    self._type(line)

    def server(self):
        if not self._server:
            options = {"folder": Path("model")} | self._options
            self._server = self._serving.enter_context(serving(**options))
            self._server.headers["Authorization"] = f"Bearer {KEY}"
        return self._server

    def _restart(self, options):
        self._serving.close()
        self._server, self._options = None, options
        assert self.server().rank().json()["items"]

    def _type(self, line):
        if variable := re.fullmatch(r'(\w+)="(.*)"', line):
            self.stand_ins[f"${variable[1]}"] = variable[2]
            return
        for written, meant in self.stand_ins.items():
            line = line.replace(written, meant)
        if "redis://" in line:
            redis = self.stack.enter_context(RedisServer(self.stack.enter_context(TemporaryDirectory())))
            line = re.sub(r"redis://\S+", redis.url, line)
        program, *words = shlex.split(line, comments=True)
        if program == "jagrank":
            assert not self.jagrank(*words)[0], line
        elif program == "curl":
            address, *data = words
            method, body = ("POST", data[1]) if data else ("GET", None)
            reply = self.server().request(method, address.partition("/")[2], content=body)
            self.replies.append(reply.raise_for_status().json())
        else:
            assert program in ("pip", "source")  # the test's own environment stands for theirs


def first_lines(source, name, count):
    Path(name).write_text("".join(source.read_text().splitlines(True)[:count]))


@pytest.fixture
def reader(jagrank, shop, news, table, tmp_path, monkeypatch):
    """In a folder with the files that the manual names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(architectures, "_registered", dict(architectures.BUILT_IN))
    Path("released_examples").mkdir()
    for page, code in EXAMPLES.items():
        Path(f"released_{page}").write_text(code)
    for name in "events.csv", "ratings.csv":
        first_lines(shop / "events.csv", name, 200)
    first_lines(news / "impressions.csv", "impressions.csv", 1_200)
    for name, source in {"items": shop, "articles": news, "readers": news}.items():
        shutil.copy(source / f"{name}.csv", tmp_path)
    shutil.copy("items.csv", "movies.csv")
    Path("requests.jsonl").write_text('{"history": ["pro-tent-green"]}\n')
    with ExitStack() as stack:
        yield Reader(jagrank, stack, monkeypatch, **{"Xenova/all-MiniLM-L6-v2": str(table)})


@pytest.mark.parametrize("page", [page for page in PAGES if page != "docs/releases.md"])
def test_a_page(reader, page, request, capfd):
    if page != "docs/impressions.md":  # which starts from nothing
        model = request.getfixturevalue("model")
    if page == "docs/logs.md":  # which exports a store that is in use
        reader.jagrank("import", "events.csv", model)
    reader.follow(page)
    printed, replies = capfd.readouterr().out, reader.replies
    match page:
        case "README.md":
            assert [list(item) for item in replies[0]["items"]] == [["item", "score", "name", "actions"]] * 2
            assert replies[0]["history"] == {"used": 2, "unknown": 0, "truncated": 0}
            assert "Ranking(model_version=5" in printed
        case "docs/http-api.md":
            assert replies[1:] == [{"stored": 1, "repeated": 0}] * 2
            assert len(re.findall(r"^\S+ -?\d+\.\d+$", printed, re.MULTILINE)) == 3
        case "docs/catalogue.md":
            assert [(x["item"], x["because"]) for x in replies[1]["items"]] == [("sku-9", ["pro-tent-green"])]
        case "docs/impressions.md":
            assert [reply.get("model_version") for reply in replies] == [1, None, None, 2]
            assert reader.server().rank(user="ada").json()["history"]["used"] == 1
        case "docs/operations.md":
            assert [(x["model_version"], x["pinned"]) for x in replies] == [(2, 2), (3, None), (3, None)]
        case "docs/kernels.md":
            assert reader.names["users"].shape == (3, 2, 64)
        case "docs/fractal.md":
            assert reader.names["scores"].lengths.tolist() == [2, 1, 4]


@pytest.mark.parametrize("site", ["shop"], indirect=True)
def test_the_page_on_releases(reader, site):
    shutil.copy(site.logs / "whole.csv", "events.csv")
    reader.jagrank("import", site.logs / "further.csv", "model", *site.flags)
    reader.server()
    reader.follow("docs/releases.md")
    assert json.loads(reader.jagrank("report", "model", "--json")[1])["retrained"]["parent"] == 2
    assert reader.replies[0]["shares"] == {"1": 0.9, "2": 0.1}
    assert all(Path(name).stat().st_size for name in ("top.parquet", "top.csv", "vectors.parquet", "copy.db"))
