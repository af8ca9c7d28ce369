"""The simulated news site has the properties that it claims."""

import pandas as pd
import pytest

from jagrank.service.commands.news import write_news


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return [pd.read_csv(path) for path in write_news(tmp_path_factory.mktemp("news"), readers=300)]


def test_a_slate_has_one_reader_one_moment_and_one_click(files):
    log, articles, readers = files
    slates = log.groupby("impression_id")
    assert (slates[["user_id", "timestamp", "device"]].nunique() == 1).all(axis=None)
    assert (slates.clicked.sum() == 1).all()
    assert (slates.cumcount() == log.position).all()
    assert (slates.item_id.nunique() == slates.size()).all()
    assert slates.size().between(5, 30).all() and 11 < slates.size().mean() < 13
    assert log.timestamp.is_monotonic_increasing and log.timestamp.dtype == int
    assert log.item_id.isin(articles.item_id).all() and log.user_id.isin(readers.user_id).all()


def test_clicks_favour_the_top_the_fresh_and_the_unseen(files):
    log = files[0]
    hours = (log.timestamp - log.groupby("item_id").timestamp.transform("min")) / 3600
    pairs = log.groupby(["user_id", "item_id"])
    shown, read = pairs.cumcount(), pairs.clicked.cumsum() > log.clicked

    def rate(rows):
        return log.clicked[rows].mean()

    assert rate(log.position == 0) > 1.5 * rate(log.position == 4)
    assert hours.median() < 4 and rate(hours < 2) > 2 * rate(hours > 8)
    # Like with like: prominent articles recur most, and a slate of nothing but repeats has its click too.
    alike = (log.position < 3) & (shown > 0).groupby(log.impression_id).transform("mean").between(0.3, 0.7)
    assert rate(alike & (shown == 0)) > 1.2 * rate(alike & (shown > 2) & ~read)
    assert rate(read) < 0.2 * rate(~read)


def test_features_and_the_device_tell_something_of_a_click(files):
    log = files[0].merge(files[1]).merge(files[2])
    followed = log.clicked.groupby(log.section == log.follows).mean()
    assert followed[True] > 1.2 * followed[False]
    words = log[log.clicked == 1].groupby("device").words.median()
    assert words["phone"] < words["desktop"]


def test_the_seed_decides_the_log(tmp_path):
    first, again, other = (write_news(tmp_path, 20, 2, seed)[0].read_bytes() for seed in (0, 0, 1))
    assert first == again != other
