"""A request's actions are matched as a log's are, and the others are reported."""

import pytest

from jagrank.service.metrics.advice import UnknownActions
from tests.models.test_ranker import IDS
from tests.servers import serving

UNKNOWN = "jagrank_unknown_actions_total"


def named(caplog):
    return [message for message in caplog.messages if message.startswith("The action")]


def test_another_spelling_is_the_same_action_and_a_slip_is_counted_and_named_once(shop, tmp_path, caplog):
    with serving(shop / "model", store=str(tmp_path / "store.db")) as server:

        def ranking(action, **more):
            return server.rank(history=[{"item": IDS[0], "action": action}], **more).raise_for_status().json()

        def stored(action):
            event = {"user": action, "item": IDS[0], "action": action, "timestamp": 5}
            server.post("/v1/events", json={"events": [event]}).raise_for_status()
            return server.rank(user=action).json()

        for spelling in "Cart", " CART. ", "\N{FULLWIDTH LATIN SMALL LETTER C}art":
            assert ranking(spelling) == ranking("cart") != ranking(None) == ranking(" ")
        assert ranking("cart", weights={"Cart": 1}) == ranking("cart", weights={"cart": 1})
        assert stored("Cart") == stored("cart")
        assert (server.metric(UNKNOWN), named(caplog)) == (0, [])
        assert ranking("crat")["items"] == ranking("crat")["items"] == server.rank().json()["items"]
        server.post("/v1/events", json={"events": [{"user": "u", "item": "i", "action": "veiw\n2"}]})
        assert server.metric(UNKNOWN) == 3
    first, second = named(caplog)
    assert "'crat'" in first and "cart" in first and r"'veiw\n2'" in second


def test_another_spelling_sets_the_same_label(news, tmp_path, caplog):
    with serving(news / "model", store=str(tmp_path / "store.db")) as server:
        shown = {"id": "s", "user": "ada", "items": ["a"]}
        server.post("/v1/impressions", json={"impressions": [shown]}).raise_for_status()
        label = {"user": "ada", "item": "a", "impression": "s"}
        replies = [
            server.post("/v1/events", json={"events": [label | {"action": x}]})
            for x in ("Clicked", "clicked")
        ]
        assert [reply.json()["stored"] for reply in replies] == [1, 0]
        assert server.rank(user="ada").json()["history"]["used"] == 1
        assert server.rank(history=[{"item": "a", "action": "clikced"}]).status_code == 200
        assert server.metric(UNKNOWN) == len(named(caplog)) == 1


@pytest.mark.parametrize(("known", "total", "lines"), [(("cart",), 1_000, 100), ((), 0, 0)])
def test_the_log_is_not_flooded(caplog, known, total, lines):
    (unknown := UnknownActions()).met([f"{number}".ljust(999, "x") for number in range(1_000)], known)
    assert (unknown.total, len(named(caplog))) == (total, lines)
    assert all(len(message) < 200 for message in named(caplog))
