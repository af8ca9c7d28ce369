from tests.servers import serving

STORED = [
    ("POST", "/v1/events", {"events": []}),
    ("POST", "/v1/impressions", {"impressions": []}),
    ("GET", "/v1/users/u/events", None),
    ("DELETE", "/v1/users/u/events", None),
    ("POST", "/v1/rank", {"user": "u"}),
    ("POST", "/v1/models/load", {"version": 2}),
]
GUARDED = [*STORED, ("POST", "/v1/rank", {}), ("GET", "/v1/models", None)]


def statuses(server, calls, **headers):
    return {
        server.request(method, path, json=body, headers=headers).status_code for method, path, body in calls
    }


def test_a_key_guards_everything_but_the_open_routes(model):
    with serving(model, host="0.0.0.0", api_key="sesame") as server:
        unlisted = [("GET", path, None) for path in ("/v2", "/v1/items", "/nothing", "/metrics/x")]
        for wrong in "", "Bearer", "Bearer sesam", "Basic sesame", "sesame":
            assert statuses(server, GUARDED + unlisted, Authorization=wrong) == {401}
        assert statuses(server, GUARDED, Authorization="bearer sesame") == {200}
        assert statuses(
            server, [("GET", path, None) for path in ("/health/live", "/health/ready", "/metrics")]
        ) == {200}


def test_with_no_key_beyond_loopback_only_inline_rankings_are_served(model):
    with serving(model, host="0.0.0.0") as server:
        assert statuses(server, STORED) == {403}
        assert "--api-key" in server.rank(user="u").json()["error"]
        assert server.rank().status_code == 200


def test_with_no_key_on_loopback_other_sites_pages_are_kept_from_stored_data(model):
    with serving(model) as server:
        assert statuses(server, STORED, Origin="https://example.com") == {403}
        assert statuses(server, STORED, Origin=server.url) == statuses(server, STORED) == {200}
