"""Training on impressions: what it learns, and that nothing leaks or differs from serving."""

import numpy as np
import pytest

from jagrank.models import InputError, Ranker, train
from jagrank.models.tasks.outcomes import training
from tests.fixtures import NEWS_FLAGS

pd = pytest.importorskip("pandas")
pytest.importorskip("duckdb")

FLAGS = {"label": "clicked,saved", "slate_col": "slate", "context": "device", "progress": False}
FLAGS |= {"features": "hint", "search_col": "text", "value": "seconds"}
FLAGS |= {"width": 16, "layers": 1}
START = 1_735_689_600


@pytest.fixture(scope="module")
def course():
    """Each user works through 30 lessons in a ring. The order of their clicks tells which is next."""
    random, rows = np.random.default_rng(0), []
    lessons = random.integers(30, size=60)
    for slate, user in enumerate(random.integers(60, size=2_500)):
        lessons[user] = lesson = (lessons[user] + 1) % 30
        device = random.choice(["phone", "desk"])
        for item in random.permutation((lesson + np.append(0, 1 + random.permutation(29)[:4])) % 30):
            saved = item == lesson and random.random() < (0.8 if device == "desk" else 0.1)
            rows.append(
                (slate, f"u{user}", f"i{item}", START + slate // 2 * 60, device, item == lesson, saved)
            )
    log = pd.DataFrame(rows, columns=["slate", "user", "item", "time", "device", "clicked", "saved"])
    hints = (log.saved + random.normal(size=len(log))).round(2).where(random.random(len(log)) < 0.9)
    seconds = log.clicked * random.integers(1, 99, len(log))
    return log.assign(hint=hints, seconds=seconds, text="lesson " + (log.slate % 7).astype(str))


def scored(log, folder, **flags):
    """The report, and the logits [test rows, labels] that it measured."""
    found, evaluate = [], training.evaluate

    def watched(stages, test, *rest):
        found.append(stages.head.logits(test.signals))
        return evaluate(stages, test, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "evaluate", watched)
        return train(log, folder, **flags).report, found[0]


@pytest.fixture(scope="module")
def trained(course, tmp_path_factory):
    return scored(course, tmp_path_factory.mktemp("course"), epochs=8, **FLAGS)


def test_the_news_is_ranked_better_than_by_counting_and_is_calibrated(news):
    report = Ranker.load(news / "model").report
    best_count = max(report[peer]["slate_auc"] for peer in ("item_rate", "recent_clicks"))
    assert report["model"]["slate_auc"] > best_count and report["new_items"]["auc"] > 0.6
    assert 0.85 < report["model"]["calibration"] < 1.15
    assert not report["warnings"]


def test_the_order_of_a_users_labels_counts_and_each_label_is_learned(trained):
    report, _ = trained
    assert any(report["sources"][name]["worth"] > 0.01 for name in ("network", "evidence", "after"))
    assert report["model"]["slate_auc"] > 0.95 and report["by_label"]["saved"]["auc"] > 0.9


def test_a_replay_over_http_gives_the_reports_own_scores(course, trained, tmp_path):
    from tests.servers import serving

    report, logits = trained
    earlier, later = course[: -report["rows"]], course[-report["rows"] :]
    train(earlier, tmp_path, split="none", epochs=8, **FLAGS)
    served = []
    with serving(tmp_path) as server:
        for moment, together in later.groupby("time"):
            pages, labels = [], []
            for slate, rows in together.groupby("slate"):
                items = rows["item"].tolist()
                asked = {
                    "user": rows.user.iloc[0],
                    "context": {"device": rows.device.iloc[0]},
                    "timestamp": moment,
                    "search": rows.text.iloc[0],
                    "features": {"hint": [None if np.isnan(x) else x for x in rows.hint]},
                }
                ranked = {x["item"]: x for x in server.rank(candidates=items, **asked).json()["items"]}
                served += [(ranked[item]["score"], ranked[item]["actions"]["saved"]) for item in items]
                pages.append(asked | {"id": slate, "items": items})
                labels += [
                    {"user": asked["user"], "item": item, "action": label, "impression": slate}
                    for label in ("clicked", "saved")
                    for item in rows["item"][rows[label]]
                ]
                labels += [
                    {
                        "user": row.user,
                        "item": row.item,
                        "action": "seconds",
                        "value": row.seconds,
                        "impression": slate,
                    }
                    for row in rows[rows.seconds > 0].itertuples()
                ]
            server.post("/v1/events", json={"events": labels}).raise_for_status()
            server.post("/v1/impressions", json={"impressions": pages}).raise_for_status()
    expected = np.stack([logits[:, 0], 1 / (1 + np.exp(-logits[:, 1]))], 1)
    np.testing.assert_allclose(served, expected, atol=1e-4)


def test_a_slates_labels_and_all_that_follows_do_not_change_its_scores(course, trained, tmp_path):
    report, logits = trained
    moment, changed = course.time.iloc[-report["rows"] // 2], course.copy()
    changed.loc[course.time >= moment, ["clicked", "saved"]] ^= True
    changed.loc[course.time > moment, "user"] = "u0"
    _, again = scored(changed, tmp_path, epochs=8, **FLAGS)
    before = (course.time <= moment)[-report["rows"] :].sum()
    np.testing.assert_allclose(again[:before], logits[:before], atol=1e-4)
    assert np.abs(again[before:] - logits[before:]).max() > 1


def test_shuffled_labels_teach_nothing(news, tmp_path):
    log = pd.read_csv(news / "impressions.csv")
    log["clicked"] = log.clicked.sample(frac=1, random_state=0).to_numpy()
    report = train(log, tmp_path, progress=False, **NEWS_FLAGS).report
    assert report["model"]["auc"] == pytest.approx(0.5, abs=0.08)  # three standard errors
    assert report["parts"]["dot"] == 0


def test_a_leaky_context_and_a_log_from_the_future_get_warnings(course, tmp_path):
    log = course[:1_000].assign(dwell=course.clicked * 30, time=course.time + 3e9)
    flags = {"label": "clicked", "context": "device,dwell", "epochs": 1, "progress": False}
    leak, ahead = train(log, tmp_path, **flags).report["warnings"]
    assert "'dwell'" in leak and "leak" in leak and "future" in ahead


@pytest.mark.parametrize("rows", [21, 45])
def test_a_tiny_log_trains_and_any_id_gets_a_score(course, rows, tmp_path):
    ranker = train(course[:rows].assign(saved=course.index[:rows] % 7 == 0), tmp_path, **FLAGS)
    ranking = ranker.rank(user="nobody", candidates=["i1", "never-seen"], context={"device": "watch"})
    assert all(np.isfinite(x.score) and list(x.actions) == ["clicked", "saved"] for x in ranking.items)
    assert len(ranker.rank(["i1"], top_k=3).items) == 3


def test_a_log_of_one_moment_is_refused(course, tmp_path):
    with pytest.raises(InputError, match="'time' has only 1 distinct value"):
        train(course.assign(time=START), tmp_path, **FLAGS)
