"""The page, the viewer at /docs and the HTML report, in a real browser."""

import json
import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys

from jagrank.models.catalogue.search import Found
from jagrank.models.catalogue.vocabulary import Vocabulary
from jagrank.models.scoring.outputs import Choices
from jagrank.models.storage.folder import add_version, load_version
from jagrank.models.strings import Strings
from jagrank.service.commands.reports.page import report_as_page
from jagrank.service.errors import Overloaded
from jagrank.service.http.routes import items
from tests.servers import eventually, program, serving

KEY, RATINGS, TENT, MUG = "secret", ("10", "2", "0.5"), "pro-tent-green", "pro-mug-red"
ODD_ID = '<b>&amp;</b> it\'s "$(echo x)" `echo y` \\ #=+/é\N{NO-BREAK SPACE}!'
ODD_NAME = '<img src=x onerror="document.title=1"> odd, with a name as long as Antidisestablishmentarianism'
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1100"
)


@pytest.fixture(scope="module")
def folder(shop, tmp_path_factory):
    """The shop's two versions. The second has ratings for actions, and an odd most popular item."""
    folder, (_, model) = tmp_path_factory.mktemp("page"), load_version(shop / "model")
    shutil.copytree(shop / "model" / "1", folder / "1")
    ids, names, first = model.vocabulary.ids.tolist(), model.names.tolist(), model.popularity.order[0]
    ids[first], names[first] = ODD_ID, ODD_NAME
    rated = replace(model.settings, actions=RATINGS, predicted=RATINGS)
    stages = model.stages._replace(outputs=Choices(RATINGS))
    add_version(
        folder,
        replace(model, vocabulary=Vocabulary.of(ids), names=Strings.of(names), settings=rated, stages=stages),
    )
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, cache_rows=400) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS.split() + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")  # no internet
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


class Page:
    def __init__(self, browser):
        self.browser, self.run = browser, browser.execute_script

    def open(self, server, *link):
        self.browser.get(f"{server.url}/#{urlencode([('user', ''), *link])}")  # never bare, so never restored
        self.wait(lambda: self.texts("#ranking li") and self.texts("#found li"))

    def wait(self, condition):
        return eventually(condition, 60)

    def shows(self, selector, texts):
        self.wait(lambda: self.texts(selector) == texts)

    def says(self, selector, words):
        self.wait(lambda: any(words in text for text in self.texts(selector)))

    def ranks_as(self, server, selector="#ranking", **body):
        found = server.rank(**{"exclude_seen": True} | body).raise_for_status().json()["items"]
        self.shows(f"{selector} .id", [ranked["item"] for ranked in found])
        scores = pytest.approx([ranked["score"] for ranked in found], abs=0.006)
        self.wait(lambda: list(map(float, self.texts(f"{selector} .score"))) == scores)
        return found

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def click(self, selector):
        self.find(selector).click()

    def focus_is(self, selector):
        return self.run("return document.activeElement.matches(arguments[0])", selector)

    def texts(self, selector):
        """Of those that can be seen."""
        found = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return self.run(f"return {found}.map(e => e.textContent)", selector)

    def run_the_request(self):
        self.click("#command summary")
        return self.run_command("#request")

    def run_command(self, selector):
        env = {"PATH": str(Path(program("curl")).parent), "JAGRANK_API_KEY": KEY}
        command = [program("sh"), "-c", *self.texts(selector)]
        return json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)

    @contextmanager
    def on_a_phone(self):
        phone = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": True}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        try:
            yield
        finally:
            self.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def cut_off(self):
        """What reaches past a phone's screen, or past its own box."""
        return self.run("""
            return [...document.querySelectorAll("body *")].filter(e => e.checkVisibility() && (
                e.getBoundingClientRect().right > 320
                || e.matches("bdi, h2, p, pre, td") && e.scrollWidth > e.clientWidth + 1 && e.clientWidth
            )).map(e => e.outerHTML.slice(0, 80))
        """)


@pytest.fixture
def page(browser):
    yield Page(browser)
    browser.get("about:blank")
    errors = [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
    assert [error for error in errors if error["source"] != "network"] == []


def test_a_history_built_by_keyboard_gets_the_models_ranking(page, server):
    page.open(server)
    page.press("GREEN pro tent", Keys.ENTER)
    page.ranks_as(server, history=[TENT])
    assert page.texts("#history .name") == ["Pro tent, green"]
    ratings = page.run("return [...document.querySelector('#history select')].map(option => option.text)")
    assert ratings == ["unstated", "0.5", "2", "10"]
    page.wait(lambda: len(page.texts("#found li")) == 1)
    page.press(Keys.TAB * 4, "10")
    best = page.ranks_as(server, history=[event := {"item": TENT, "action": "10"}])[0]["item"]
    assert page.focus_is("#history select") and "action=10" in page.browser.current_url

    page.press(Keys.TAB * 9, Keys.ENTER)
    page.ranks_as(server, history=[event, best])
    assert page.focus_is("#ranking button")
    page.click("#history .remove")
    page.ranks_as(server, history=[best])
    page.press(Keys.ENTER)
    page.ranks_as(server)
    assert page.focus_is("#search")


def test_enter_adds_a_match_of_what_was_typed(page, server, monkeypatch):
    page.open(server)
    catalogue, typed = server.service.versions.live.catalogue, threading.Event()
    search = catalogue.search
    monkeypatch.setattr(catalogue, "search", lambda *asked: typed.wait(60) and search(*asked))
    page.press("red pro mug", Keys.ENTER, "no such thing", Keys.ENTER, "green pro tent", Keys.ENTER, "x")
    typed.set()
    page.shows("#history .id", [MUG, TENT])


def test_a_search_says_that_there_is_more(page, server):
    page.open(server)
    page.press("tent")
    page.says("#found-note", "More items match")
    page.click("#more")
    page.wait(lambda: len(page.texts("#found li")) == len(server.get("/v1/items?q=tent").json()["items"]))
    assert page.texts("#more") == [] and page.focus_is("#found li:nth-child(10) button")


def test_a_double_click_acts_once(page, server):
    page.open(server, ("item", TENT), ("item", MUG))
    page.says("#history .name", "Pro tent")
    ActionChains(page.browser, 0).double_click(page.find("#found button")).perform()
    assert page.texts("#history .id") == [TENT, MUG, ODD_ID]
    ActionChains(page.browser, 0).double_click(page.find("#history .remove")).perform()
    assert page.texts("#history .id") == [MUG, ODD_ID]


def test_the_history_is_a_link_and_outlives_a_visit_to_the_viewer(page, server):
    page.open(server, ("item", TENT), ("action", "2"))
    page.click("#found button")
    link = page.browser.current_url
    page.click("nav a")
    page.says(".opblock-summary-path", "/v1/rank")
    page.click("nav a")
    page.shows("#history .id", [TENT, ODD_ID])
    page.click("#clear")
    page.ranks_as(server)
    page.browser.get(link)
    page.ranks_as(server, history=[{"item": TENT, "action": "2"}, ODD_ID])
    assert page.find("#history select").get_property("value") == "2"


def test_odd_text_stays_text_in_the_page_and_in_the_command_and_fits_a_phone(page, server):
    with page.on_a_phone():
        rule = ("rule", "boost"), ("on", "style"), ("test", "not_in"), ("value", ODD_NAME), ("by", "1")
        page.open(server, ("item", ODD_ID), ("seen", "1"), ("why", "1"), *rule)
        for part in "#found .name", "#history .name", "#ranking .reason", "#rules":
            page.says(part, ODD_NAME)
        assert page.texts("#history .id") == [ODD_ID]
        reply = page.run_the_request()
        assert reply["history"] == {"used": 1, "unknown": 0, "truncated": 0}
        assert [ranked["item"] for ranked in reply["items"]] == page.texts("#ranking .id")
        assert page.cut_off() == [] and page.texts("main img, main b") == []


def test_rules_reasons_and_similar_items(page, server):
    def add_rule(**fields):
        for name, keys in fields.items():
            page.find(f"#new-rule [name={name}]").send_keys(keys)
        page.click("#new-rule button")

    page.open(server, ("item", TENT))
    page.click("#ruling summary")
    page.wait(
        lambda: page.run(
            "return [...document.querySelectorAll('#values option')].some(o => o.value == 'music')"
        )
    )
    assert page.run("return document.querySelector('[value=lte]').disabled")
    add_rule(on="department", value="Coffee ")
    add_rule(value="nothing")
    page.shows("#rules .alarm", ["", "No item has this value"])
    page.says("#ranking-note", "No item qualifies")
    page.click("#rules li:last-child .remove")
    add_rule(rule="or", value="music")
    page.shows("#rules .label", ["Only where department is coffee", "Or where department is music"])
    add_rule(rule="boost", on="style", value="Deluxe", by=Keys.END + "0")
    rules = {
        "filter": {"department": {"in": ["coffee", "music"]}},
        "boosts": [{"filter": {"style": "Deluxe"}, "by": 10}],
    }
    page.ranks_as(server, history=[TENT], **rules)
    page.find("[name=rule]").send_keys(Keys.END)
    add_rule(most=Keys.END + "0")
    add_rule(most=Keys.END + Keys.BACKSPACE)
    page.ranks_as(server, history=[TENT], max_per={"style": 2}, **rules)
    for _ in range(3):
        page.click("#rules .remove")
    best = page.ranks_as(server, history=[TENT], max_per={"style": 2})[0]

    page.click("#why")
    page.says("#ranking .reason", "Because of Pro tent, green")
    page.click("#ranking .like")
    page.ranks_as(server, similar_to=best["item"], max_per={"style": 2})
    assert page.texts("#ranking-title") == [f"Like {best['name']}"]
    page.browser.back()
    page.ranks_as(server, history=[TENT], max_per={"style": 2})
    page.click("#clear")
    page.shows("#history .id", [])
    page.browser.back()
    page.shows("#history .id", [TENT])


def test_a_stored_user_on_two_versions(page, server, folder):
    server.post("/v1/events", json={"events": [{"user": "a/b", "item": TENT}]})
    page.open(server)
    page.click("#who summary")
    page.find("#user").send_keys("a/b", Keys.ENTER)
    page.shows("#stored .name", ["Pro tent, green"])
    page.click("#comparison summary")
    page.find("#versus").send_keys(Keys.END)
    ours = page.ranks_as(server, user="a/b")
    with serving(folder, version=1) as first:
        assert page.ranks_as(first, "#rival", user="a/b") != ours
    assert page.texts("h3") == ["Version 2", "Version 1"]
    assert server.get("/v1/models").json() == {"versions": [1, 2], "model_version": 2, "pinned": None}

    server.post("/v1/models/split", json={"shares": {"1": 0.5, "2": 0.5}}).raise_for_status()
    try:
        users = {server.rank(user=f"u{n}").json()["model_version"]: f"u{n}" for n in range(20)}
        for version, user in users.items():
            page.open(server, ("user", user))
            page.shows("#version", [f"model version {version}"])
    finally:
        server.post("/v1/models/load", json={"version": "latest"})


def test_stored_clicks_move_an_impression_versions_ranking(page, news, tmp_path):
    with serving(shutil.copytree(news / "model", tmp_path / "model")) as server:
        live = server.get("/v1/models/live").json()
        assert (live["labels"], live["attributes"]) == (["clicked"], ["section", "topics", "words"])
        page.open(server)
        page.click("#start-recording")
        page.find("[name=device]").send_keys("phone")
        page.click("#unseen")
        asked = {"user": page.find("#user").get_property("value"), "context": {"device": "phone"}}
        before = page.ranks_as(server, exclude_seen=False, **asked)
        page.wait(lambda: not page.texts("[aria-busy]"))
        page.click("#ranking li:nth-child(3) button")
        page.shows("#stored .id", [before[2]["item"]])
        after = page.ranks_as(server, exclude_seen=False, **asked)
        assert [x["item"] for x in after] != [x["item"] for x in before]
        assert page.texts("#stored .badge") == ["clicked"]
        assert server.metric("jagrank_shown_items_total") == 10
        page.says("#rate", "10.0% of 10 shown")

        server.post("/v1/events", json={"events": [{"user": asked["user"], "item": after[0]["item"]}]})
        page.says("#history-note", "used 2 of 2")

        page.browser.refresh()
        page.says("#recording", f"are stored as {asked['user']}'s")
        page.says("#stored-note", "2 stored events")
        page.click("#stored .remove")
        page.says("#history-note", "used 1 of 1")
        page.find("#user").send_keys("x", Keys.ENTER)
        page.says("#recording", "are not stored")

        shutil.copytree(tmp_path / "model" / "1", tmp_path / "model" / "3")
        page.click("#comparison summary")
        page.says("#versus", "version 3")


def test_what_waits_for_the_server_is_shown_keeps_its_order_and_can_be_cleared(page, server):
    def block(*urls):
        page.browser.execute_cdp_cmd("Network.enable", {})
        page.browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": urls})

    page.open(server)
    try:
        block("*limit=1")
        page.press(Keys.ENTER, "red pro mug", Keys.ENTER)
        page.shows("#waiting li", ["Waiting: red pro mug"])
        page.click("#clear")
        page.find("#search").send_keys(Keys.CONTROL + "a" + Keys.NULL, "green pro tent", Keys.ENTER)
        last = page.texts("#ranking .id")[0]
        page.click("#ranking button")
        assert len(page.texts("#waiting li")) == 2
    finally:
        block()
    page.shows("#history .id", [TENT, last])


def test_a_search_is_reranked_with_its_signals_and_explored_items(page, search, tmp_path):
    with serving(search / "model", store=str(tmp_path / "store.db")) as server, page.on_a_phone():
        page.open(server)
        assert page.run("return document.querySelector('#ranking li').getBoundingClientRect().bottom") < 640
        page.press("tent")
        page.wait(lambda: page.texts("#rerank"))
        page.click("#rerank")
        found = [one["item"] for one in server.get("/v1/items?q=tent&limit=50").json()["items"]]
        page.ranks_as(server, candidates=found, search="tent", top_k=10)
        page.click("#why")
        page.says("#ranking .reason", "counters ")
        page.click("#explore")
        page.says("#ranking .reason", "Explored")


def test_traffic_draws_every_chart(page, server):
    page.open(server)
    page.click("#traffic")
    page.wait(lambda: all(text[0].isdigit() and text != "0" for text in page.texts("#charts strong")))
    page.says("#latency .detail", "95% within")
    lines = page.run("return [...document.querySelectorAll('.line')].map(line => line.getAttribute('d'))")
    assert len(lines) == 4 and all(line.startswith("M") and "NaN" not in line for line in lines)
    script = """
        const samples = { jagrank_request_seconds_count: arguments[0].at(-1) };
        ["0.1", "0.5", "+Inf"].forEach((le, at) =>
            samples[`jagrank_request_seconds_bucket{le="${le}"}`] = arguments[0][at]);
        return import("/static/charts.js").then(({ tail }) => tail(samples));
    """
    tails = [page.run(script, counts) for counts in ([10, 19, 20], [10, 18, 20], [0, 0, 0])]
    assert tails == ["95% within 500 ms", "", ""]


def test_a_key_an_outage_and_a_restart(page, folder, monkeypatch):
    keyed = {"api_key": KEY, "store": str(folder / "keyed.db")}
    with serving(folder, **keyed) as server:
        assert server.get("/v1/items").status_code == server.get("/v1/models/live").status_code == 401
        page.browser.get(server.url)
        page.wait(lambda: page.focus_is("#key"))
        page.click("#search")
        page.press("mug")
        page.wait(lambda: page.texts("#find.stale"))
        assert page.focus_is("#search") and page.find("#search").get_property("value") == "mug"
        # Nothing can have been ranked yet, and by the second scrape a chart could be wrong.
        page.wait(lambda: page.run("return document.querySelector('#memory .line').getTotalLength()") > 0)
        empty = ["No rankings to measure.", "No ranking is using a cache."]
        assert page.texts("#latency .detail, #cache .detail") == empty

        page.find("#key").send_keys("wrong", Keys.ENTER)
        page.shows("#problem", ["The server refused that key."])
        page.press(KEY, Keys.ENTER)
        page.wait(lambda: page.texts("#ranking li") and page.texts("#found li"))
        assert page.texts("#problem, #unlock, .old") == [] and page.focus_is("#search")
        assert len(page.run_the_request()["items"]) == 10 and KEY not in page.texts("#request")[0]

    page.click("#found button")
    page.says("#problem", "The server does not answer")
    page.shows("#version, #results .old", ["offline", "Out of date"])

    warm, listen, address = threading.Event(), socket.create_server, ("127.0.0.1", server.base_url.port)
    monkeypatch.setattr(socket, "create_server", lambda _: listen(address))
    monkeypatch.setattr("jagrank.service.core.compile_readers", lambda: warm.wait(60))
    with serving(folder, wait=False, **keyed) as server:
        server.headers["Authorization"] = f"Bearer {KEY}"
        page.says("#problem", "warming up")
        with monkeypatch.context() as busy:
            busy.setattr(server.service, "rank", refuse)
            warm.set()
            page.says("#problem", "too busy")
        page.ranks_as(server, history=page.texts("#history .id"))
        page.shows("#problem, .old", [])


def refuse(*_):
    raise Overloaded("too busy")


@pytest.mark.parametrize("site", ["shop", "news"])
def test_the_report_starts_with_a_verdict_explains_itself_and_fits_a_phone(page, site, request, tmp_path):
    version, model = load_version(request.getfixturevalue(site) / "model")
    (path := tmp_path / "report.html").write_text(report_as_page(version, model.report), encoding="utf-8")
    page.browser.get(path.as_uri())
    assert page.texts("body > :first-child")[0].startswith("The model ")
    assert set(page.texts("table:first-of-type th")) - {"", "model"} <= set(page.texts("dt"))
    assert len(page.texts(".meaning")) == len(page.texts("svg")) > 0
    with page.on_a_phone():
        assert page.cut_off() == []


def test_only_the_pages_own_files_are_served_or_allowed(server):
    assert server.get("/").headers["Content-Security-Policy"].startswith("default-src 'none'")
    for name in "missing.js", "..%2Fapp.py", "%2E%2E":
        assert server.get(f"/static/{name}").status_code == 404


def test_searches_items(server):
    reply = server.get("/v1/items", params={"limit": 1})
    assert reply.json() == {"items": [{"item": ODD_ID, "name": ODD_NAME}], "partial": False}
    assert len(server.get("/v1/items?q=TENT").json()["items"]) > 10


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("limit=0", "limit"),
        ("limit=101", "limit"),
        ("limit=²", "limit"),
        ("q=" + "é" * 129, "q"),
        ("x", "query"),
    ],
)
def test_a_bad_search_is_refused_by_field(server, query, field):
    reply = server.get(f"/v1/items?{query}")
    assert reply.status_code == 422 and reply.json()["error"].startswith(f"{field}: ")


def test_slow_searches_queue_up_to_a_limit_while_rankings_go_on(server, monkeypatch):
    finish = threading.Event()
    monkeypatch.setattr(
        server.service.versions.live.catalogue, "search", lambda *_: finish.wait() and Found([], False)
    )
    with ThreadPoolExecutor(items.MAX_SEARCHES + 1) as pool:
        try:
            replies = [pool.submit(server.get, "/v1/items") for _ in range(items.MAX_SEARCHES + 1)]
            assert next(as_completed(replies, 60)).result().status_code == 429
            assert server.rank().status_code == 200
        finally:
            finish.set()
    assert sum(reply.result().is_success for reply in replies) == items.MAX_SEARCHES
