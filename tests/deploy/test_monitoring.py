import json
import re
import subprocess
from itertools import count, cycle

import yaml

from loadtests.traffic import rank_requests
from tests.deploy.prometheus import DEPLOY, scraping
from tests.servers import eventually, program

PANELS = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
RULES = yaml.safe_load((DEPLOY / "prometheus" / "alerts.yml").read_text())["groups"][0]["rules"]


def test_every_panel_gets_data_from_a_loaded_server(cached_server, counting_server, shop, tmp_path):
    requests = cycle(rank_requests(shop / "events.csv", candidates=20))
    numbers = count()
    empty = {target["expr"] for panel in PANELS for target in panel["targets"]}

    def load_and_look():
        assert cached_server.rank(**next(requests)).status_code == 200
        assert cached_server.rank(user="new", candidates=["unknown"]).status_code == 200
        assert cached_server.rank(top_k=0).status_code == 422
        cached_server.post("/v1/events", json={"events": [{"user": "u", "item": "i"}]}).raise_for_status()
        shown = {"id": next(numbers), "items": ["product-1"]}
        counting_server.post("/v1/impressions", json={"impressions": [shown]}).raise_for_status()
        counting_server.rank(candidates=[f"product-{n}" for n in range(500)]).raise_for_status()
        if query("sum(rate(jagrank_requests_total[1m])) > 0"):
            empty.difference_update([e for e in empty if query(e.replace("$__rate_interval", "1m"))])
        return not empty

    targets = [server.url.removeprefix("http://") for server in (cached_server, counting_server)]
    with scraping(targets, tmp_path) as query:
        eventually(lambda: query("up"))
        try:
            eventually(load_and_look, 60)
        finally:
            print("Queries with no data:", *empty, sep="\n")
        eventually(lambda: query('ALERTS{alertname="JagrankCalibrationLost", alertstate="firing"}'), 60)


def test_panels_use_the_provisioned_data_source():
    (source,) = yaml.safe_load((DEPLOY / "grafana" / "datasource.yml").read_text())["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}


def test_every_alert_fires_when_it_should_and_not_before():
    cases = DEPLOY / "prometheus" / "alerts_test.yml"
    finished = subprocess.run([program("promtool"), "test", "rules", cases], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == {rule["alert"] for rule in RULES}


def test_alerts_name_only_metrics_that_the_server_has(counting_server):
    exposed = set(re.findall(r"^jagrank_\w+", counting_server.get("/metrics").text, re.MULTILINE))
    assert {name for rule in RULES for name in re.findall(r"jagrank_\w+", rule["expr"])} <= exposed
