"""A store as format 3 wrote it, and its backup, of format 2. The samples are never regenerated."""

from contextlib import closing

import pytest

from jagrank.models.feed import ANONYMOUS, Erased, Labelled, Shown, user_key
from jagrank.models.stores import open_store
from jagrank.models.stores.pins import Pins
from jagrank.models.stores.retention import retention_of
from jagrank.models.stores.store import Event, Impression, Label
from jagrank.service import backups
from tests.formats.test_store_format_2 import HERE, KEY, PHONE, T, load


@pytest.mark.parametrize("sample", ["store", "backup"])
def test_it_opens_whole_and_takes_more(location, sample):
    with closing(open_store(location, HERE)) as store:
        if sample == "store":
            load(3, location)
        else:
            backups.restore(HERE / "backup-2.jsonl.gz", store)
        shown = Impression("s1", "a/b", ["é", "007"], PHONE, T, 3)
        assert store.history("a/b") == [Event("é", "like", T + 1, "click-1", "s1")]
        assert list(store.impressions()) == [(shown, [Label("é", "like")])]
        assert store.feed(0, 9).facts == [
            Shown(KEY, T, ["é", "007"], PHONE),
            Shown(ANONYMOUS, T, ["007"], {}),
            Labelled(KEY, T, "é", "like", PHONE),
            Erased(user_key("gone"), T + 200),
        ]
        assert (store.erasures(), retention_of(store)) == ({user_key("gone"): T + 200}, 90 * 86_400)
        assert [store.count_arrived_before(T + lead) for lead in (200, 201)] == [0, 1]
        assert [store.spans_since(T + lead) for lead in (200, 201)] == [[0], []]
        assert [Pins(store, HERE / name).read().version for name in ("model-3", "model-2")] == [1, None]
        assert store.items(0, 9).stored == {"é": ('{"name":"Tent"}', None)}
        assert store.saved_counts("version-3") == (5, b"counts")

        # The first is as old as one that has expired, so it is not counted.
        assert (
            store.add_impressions([shown._replace(id="s0", timestamp=T - 50), shown._replace(id="s2")]) == 2
        )
        assert store.feed(5, 9).facts == [Shown(KEY, T, ["é", "007"], PHONE)]
