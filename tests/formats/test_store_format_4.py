"""A store as format 4 wrote it, and its backup, of format 3. The samples are never regenerated."""

from contextlib import closing

import pytest

from jagrank.models.feed import Merged, Retracted, user_key
from jagrank.models.stores import open_store
from jagrank.models.stores.store import Event, Impression, Label
from jagrank.service import backups
from tests.formats.test_store_format_2 import HERE, PHONE, T, load


@pytest.mark.parametrize("sample", ["store", "backup"])
def test_it_opens_whole_and_takes_more(location, sample):
    with closing(open_store(location, HERE)) as store:
        if sample == "store":
            load(4, location)
        else:
            backups.restore(HERE / "backup-3.jsonl.gz", store)
        shown = Impression("s1", "a/b", ["é", "007"], PHONE, T, 3, "red tent", {"bm25": [7.5, None]})
        paid = Event("é", "revenue", T + 1, "order-1", "s1", 59.9)
        assert store.history("a/b") == [paid, Event("007", None, T + 2)]
        assert list(store.impressions()) == [(shown, [Label("é", "revenue", 59.9)])]
        assert store.attributes("a/b") == {"plan": "pro"}
        assert {Merged, Retracted} <= {type(fact) for fact in store.feed(0, 99).facts}
        assert store.append([("a/b", paid), ("a/b", paid._replace(id="order-2"))]) == 1
        assert (store.erase("a/b"), list(store.impressions()), store.attributes("a/b")) == (3, [], {})
        assert user_key("a/b") in store.erasures()
