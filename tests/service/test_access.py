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


def test_with_no_key_a_foreign_host_or_a_proxy_is_kept_from_stored_data(model):
    strangers = [
        *(
            {"Host": host}
            for host in ("shop.example", "localhost.shop.example:8000", "127.0.0.1.example", "[")
        ),
        {"Forwarded": "for=192.0.2.1"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"X-Real-IP": "192.0.2.1"},
        {"Via": "1.1 proxy"},
    ]
    with serving(model) as server:
        for headers in strangers:
            assert statuses(server, STORED, **headers) == {403}
            assert "--api-key" in server.get("/v1/users/u/events", headers=headers).json()["error"]
            assert statuses(server, [("POST", "/v1/rank", {})], **headers) == {200}
        for host in "localhost:8000", "LOCALHOST", "[::1]:8000", "127.0.0.2":
            assert statuses(server, STORED[:-1], Host=host) == {200}
    with serving(model, api_key="sesame") as server:
        for headers in strangers:
            assert statuses(server, STORED[:-1], Authorization="Bearer sesame", **headers) == {200}


def test_allowed_hosts_count_as_local_and_others_are_refused(model):
    with serving(model, allowed_hosts=["*.Shop.example"]) as server:
        assert statuses(server, GUARDED, Host="rank.shop.example:80") == statuses(server, GUARDED) == {200}
        assert statuses(server, GUARDED, Host="other.example") == {400}
        assert statuses(server, [("GET", "/health/ready", None)], Host="other.example") == {200}
        assert statuses(server, STORED, Host="rank.shop.example", Via="1.1 proxy") == {403}


def test_a_route_refuses_what_it_would_not_read(model):
    with serving(model) as server:
        server.post("/v1/events", json={"events": [{"user": "u", "item": "a"}]}).raise_for_status()
        paths = server.get("/openapi.json").json()["paths"]
        routes = [(method, path) for path in paths for method in paths[path] if path.startswith("/v")]
        for method, path in routes:
            url = path.format(user="u", item="a", model="ranker", version=2)
            reply = server.request(method, url, params={"event": "nope"})
            assert reply.status_code == 422 and "query: unknown field 'event'" in reply.json()["error"], url
        assert len(routes) > 15
        assert server.request("DELETE", "/v1/users/u/events", json={"id": "nope"}).status_code == 422
        assert len(server.get("/v1/users/u/events").json()["events"]) == 1
        assert statuses(
            server, [("GET", path, None) for path in ("/v1/items?q=a", "/?utm=1", "/metrics?x")]
        ) == {200}
