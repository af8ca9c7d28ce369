import os
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys

from jagrank.models import Ranker
from jagrank.models.catalogue.search import Found
from jagrank.models.catalogue.vocabulary import Vocabulary
from jagrank.models.storage.folder import add_version, load_version
from jagrank.models.strings import Strings
from jagrank.service.http.routes import items
from tests.servers import eventually, program, serving

KEY, MARKUP_ID, MARKUP_NAME = "secret", "<b>&amp;</b>", '<img src=x onerror="document.title=1"> odd'
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900"
)


@pytest.fixture(scope="module")
def folder(shop, tmp_path_factory):
    """The shop's model, with markup for its most popular item's id and name."""
    _, model = load_version(shop / "model")
    rows = model.counts.popularity.order
    ids, names = model.vocabulary.ids.tolist(), model.names.tolist()
    ids[rows[0]], names[rows[0]] = MARKUP_ID, MARKUP_NAME
    folder = tmp_path_factory.mktemp("page")
    add_version(folder, replace(model, vocabulary=Vocabulary.of(ids), names=Strings.of(names)))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, api_key=KEY, cache_rows=400) as server:
        server.headers["Authorization"] = f"Bearer {KEY}"
        yield server


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS.split() + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


class Page:
    def __init__(self, browser, url):
        self.run = browser.execute_script
        self.browser = browser
        browser.get(url)
        self.wait(lambda: self.run("return document.activeElement.id") == "key")

    def wait(self, condition):
        return eventually(condition, 60)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def click(self, selector):
        self.browser.find_element("css selector", selector).click()

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )


@pytest.fixture
def page(browser, server):
    page = Page(browser, server.url)
    page.press(KEY, Keys.ENTER)
    page.wait(lambda: page.texts("#ranking li") and page.texts("#found li"))
    yield page
    errors = [entry["message"] for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
    assert [error for error in errors if "401 (Unauthorized)" not in error] == []


def test_asks_for_the_key_until_it_is_right(browser, server):
    page = Page(browser, server.url)
    page.press("wrong", Keys.ENTER)
    page.wait(lambda: page.texts("#problem") == ["The server refused that key."])
    assert page.texts("#ranking li") == []
    page.press(KEY, Keys.ENTER)
    page.wait(lambda: page.texts("#ranking li"))
    assert page.texts("#problem") == [""] and page.run("return document.getElementById('unlock').hidden")


def test_a_history_built_by_keyboard_gets_the_models_ranking(page, folder):
    ranker = Ranker.load(folder)

    def shows(history):
        wanted = [ranked.item for ranked in ranker.rank(history, exclude_seen=True).items]
        page.wait(lambda: page.texts("#ranking .id") == wanted)

    page.press("GREEN pro tent", Keys.ENTER)
    shows(["pro-tent-green"])
    assert page.texts("#history .name") == ["Pro tent, green"]
    page.press(Keys.TAB * 3, "purchase")
    shows([event := {"item": "pro-tent-green", "action": "purchase"}])
    assert '"action": "purchase"' in page.texts("#request")[0]

    best = page.texts("#ranking .id")[0]
    page.press(Keys.TAB * 4, Keys.ENTER)
    shows([event, best])
    assert page.run("return document.activeElement.matches('#ranking button')")
    page.click("#history .remove")
    shows([best])
    page.click("#clear")
    shows([])


def test_ids_and_names_stay_text(page):
    page.click("#unseen")
    page.click("#found button")
    for view in "#found", "#history", "#ranking":
        page.wait(lambda view=view: MARKUP_NAME in page.texts(f"{view} .name"))
        assert MARKUP_ID in page.texts(f"{view} .id")
    assert page.texts("main img, main b") == [] and page.browser.title == "jagrank"


def test_traffic_draws_every_chart(page):
    page.click("#traffic")
    page.wait(lambda: all(text[0].isdigit() and text != "0" for text in page.texts("#charts strong")))
    page.click("#traffic")
    lines = page.run("return [...document.querySelectorAll('.line')].map(line => line.getAttribute('d'))")
    assert len(lines) == 4 and all(line.startswith("M") and "NaN" not in line for line in lines)
    assert page.texts("#version") == ["model version 1"]


def test_the_latency_quantile_interpolates_within_its_bucket(page):
    script = """
        const samples = { jagrank_request_seconds_count: 20 };
        for (const [le, count] of [["0.1", 10], ["0.5", 18], ["+Inf", 20]])
            samples[`jagrank_request_seconds_bucket{le="${le}"}`] = count;
        const { quantile } = await import("/static/charts.js");
        return [0.25, 0.7, 0.99].map((share) => quantile(share, samples));
    """
    assert page.run(f"return (async () => {{ {script} }})()") == pytest.approx([0.05, 0.3, 0.5])


def test_fits_a_narrow_screen(page):
    phone = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        page.click("#found button")
        assert (
            page.run("const root = document.documentElement; return root.scrollWidth - root.clientWidth") == 0
        )
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_only_the_pages_own_files_are_served_or_allowed(server):
    assert server.get("/").headers["Content-Security-Policy"].startswith("default-src 'none'")
    for name in "missing.js", "..%2Fapp.py", "%2E%2E":
        assert server.get(f"/static/{name}").status_code == 404


def test_searches_items_for_those_with_the_key(server):
    reply = server.get("/v1/items", params={"limit": 1})
    assert reply.json() == {"items": [{"item": MARKUP_ID, "name": MARKUP_NAME}], "partial": False}
    assert len(server.get("/v1/items?q=TENT").json()["items"]) > 10
    assert server.get("/v1/items", headers={"Authorization": ""}).status_code == 401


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
