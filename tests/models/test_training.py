from dataclasses import replace

import numpy as np
import pytest

from jagrank.models import InputError, Ranker
from jagrank.models.logs.event_log import ItemFile
from jagrank.models.logs.reader import read_log
from jagrank.models.logs.values.features import item_file
from jagrank.models.networks.architectures import BUILT_IN
from jagrank.models.tasks.choosing import train
from jagrank.models.tasks.data import Data
from jagrank.models.training.checkpoints import checkpoints_in
from jagrank.models.training.measures import auc
from jagrank.models.training.options import Recipe, TrainOptions
from jagrank.models.training.sequences.dataset import Dataset
from jagrank.models.training.sequences.splits import learnable, split
from jagrank.models.training.sequences.steps import Epoch, rows_per_step
from jagrank.service.commands.shop import ITEMS

QUICK = TrainOptions(epochs=2, max_history=16, device="cpu")


@pytest.fixture(scope="module")
def log(shop):
    return read_log(shop / "events.csv")


def tiny(tmp_path, *histories):
    rows = "".join(f"u{user},{item}\n" for user, history in enumerate(histories) for item in history)
    (tmp_path / "log.csv").write_text(f"user,item\n{rows}")
    return read_log(tmp_path / "log.csv")


def weights(folder, version=1):
    return [path.read_bytes() for path in sorted((folder / str(version)).glob("*.safetensors"))]


def test_the_model_beats_both_baselines(ranker):
    report = ranker.model.report
    assert report["model"]["ndcg@10"] > report["cooccurrence"]["ndcg@10"] > report["popularity"]["ndcg@10"]
    assert report["popularity"]["model_lead"]["ndcg@10"][0] > 0
    assert sum(bucket["targets"] for bucket in report["by_history_length"]) == report["targets"] == 300


def test_an_interrupted_run_resumes_to_the_very_model_of_an_unbroken_one(log, tmp_path):
    def interrupt(label, done):
        if label.startswith("Epoch 2") and done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(Data(log), tmp_path, QUICK, progress=interrupt)
    assert not list(tmp_path.glob("[!.]*"))
    with pytest.raises(InputError, match="no interrupted run with this log and these options"):
        train(Data(log), tmp_path, replace(QUICK, seed=1), resume=True)
    labels = set()
    train(Data(log), tmp_path, QUICK, resume=True, progress=lambda label, _: labels.add(label[:7]))
    train(Data(log), tmp_path, QUICK)
    assert "Epoch 2" in labels and "Epoch 1" not in labels
    assert weights(tmp_path, 1) == weights(tmp_path, 2)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".issued", "1", "2"]


def test_the_test_part_reaches_no_method_but_does_reach_the_served_model(tmp_path):
    """Every user ends on an item that occurs nowhere else, so any hit would be a leak."""
    _, report = train(Data(tiny(tmp_path, *["abcdefZ"] * 40)), tmp_path, QUICK)
    assert report["unknown_share"] == 1
    assert [report[method]["hr@10"] for method in ("model", "popularity", "cooccurrence")] == [0, 0, 0]
    assert report["exclude_seen"]
    assert [item.item for item in Ranker.load(tmp_path).rank(list("abcdef")).items] == ["Z"]


def test_popularity_s_figures_are_right(tmp_path):
    log = tiny(tmp_path, "abcd", "abc", "ab", "adab", "e")
    _, report = train(Data(log), tmp_path, QUICK)
    # The counts are a 5, b 2, then c, d and e 1 each. The targets d, c, b and b come 4th, 3rd, 2nd and 2nd.
    assert not report["exclude_seen"]
    assert report["popularity"]["mrr"] == pytest.approx((1 / 4 + 1 / 3 + 1 / 2 + 1 / 2) / 4)
    assert report["popularity"]["ndcg@10"] == pytest.approx(np.mean(1 / np.log2([5, 4, 3, 3])))


def test_a_time_split_hides_everything_after_one_moment(log):
    data = Dataset.of(log, None, QUICK)
    validation, test = split(data, "time", np.random.default_rng(0))
    for holdout, share in (test, 0.9), (validation, 0.81):
        visible = data.before(holdout.ends)
        assert len(visible) == pytest.approx(share * len(data.moments), abs=3)
        assert (
            data.moments[visible].max()
            < np.delete(data.moments, visible).min()
            <= data.moments[holdout.targets].min()
        )
    assert set(validation.targets) < set(data.before(test.ends))


def test_an_epoch_predicts_each_wanted_event_once(log):
    data = Dataset.of(log, None, replace(QUICK, target_actions=("purchase", "cart")))
    ends, recipe = data.offsets[1:] - 1, Recipe(step_events=100, dropout=0, negatives=20)
    steps = list(Epoch(data, ends, recipe, 8, [0]))
    pairs = [step.rows[[step.events.items[step.positions], step.targets]].T for step in steps]
    events = learnable(data, ends)
    assert {data.actions[number - 1] for number in data.events.actions[events]} == {"cart", "purchase"}
    assert sorted(np.concatenate(pairs).tolist()) == sorted(
        data.events.items[[events - 1, events]].T.tolist()
    )
    assert all(step.lengths.max() <= 8 and len(step.rows) <= rows_per_step(recipe, 8) for step in steps)


def test_actions_are_predicted(tmp_path):
    rows = [
        f"{user},{(user + n) % 8},{'buy' if (user + n) % 2 else 'view'}\n"
        for user in range(999)
        for n in range(5)
    ]
    (tmp_path / "log.csv").write_text("user,item,action\n" + "".join(rows))
    _, report = train(Data(read_log(tmp_path / "log.csv")), tmp_path, replace(QUICK, epochs=5))
    assert min(report["action_auc"].values()) > 0.9


def test_features_give_an_item_with_no_events_a_real_score(log, tmp_path):
    departments = sorted({item[2] for item in ITEMS})
    listed = [(item[0], item[2]) for item in ITEMS] + [(f"new-{name}", name) for name in departments]
    train(
        Data(
            log, item_file([item for item, _ in listed], None, [{"department": name} for _, name in listed])
        ),
        tmp_path,
        replace(QUICK, split="none", arch="hstu", epochs=8),
    )
    ranker, new = Ranker.load(tmp_path), [f"new-{name}" for name in departments]
    for name in departments:
        history = [item for item, department in listed[:-8] if department == name][::12]
        assert ranker.rank(history, new).items[0].item == f"new-{name}"


@pytest.mark.parametrize(
    ("histories", "changes", "message"),
    [
        (["a", "b"], {}, "nothing to learn"),
        (["ab", "ba"], {}, "try --split none"),
        (["abc"], {"split": "time"}, "needs a time column"),
        (["abc"], {"target_actions": ("buy",)}, "no action 'buy'"),
    ],
)
def test_a_run_that_cannot_work_says_why(tmp_path, histories, changes, message):
    with pytest.raises(InputError, match=message):
        train(Data(tiny(tmp_path, *histories)), tmp_path / "model", replace(QUICK, **changes))


@pytest.mark.parametrize("arch", BUILT_IN)
def test_a_model_of_a_log_with_no_times_ignores_those_of_a_request(tmp_path, arch):
    train(Data(tiny(tmp_path, *["abcde", "edcba"] * 20)), tmp_path, replace(QUICK, arch=arch))
    ranker, timed = Ranker.load(tmp_path), [{"item": item, "timestamp": 9**n} for n, item in enumerate("abc")]
    assert ranker.rank(timed, timestamp=10**6) == ranker.rank(list("abc"))


def test_the_smallest_logs_train(tmp_path):
    for histories, kind in (["ab"], "none"), (["aaa"], "last"):
        version, _ = train(
            Data(tiny(tmp_path, *histories)), tmp_path, replace(QUICK, split=kind, max_history=1)
        )
        assert Ranker.load(tmp_path, version=version).rank(["a"], ["a"]).items[0].score is not None


def test_an_item_file_with_other_ids_is_refused(log):
    with pytest.raises(InputError, match=r"shares no id with the log.*'x'"):
        Dataset.of(log, ItemFile(["x"], None, np.empty((0, 2), int)), QUICK)


def test_auc_counts_a_tie_as_half():
    assert auc(np.array([1, 2, 2, 3]), np.array([False, False, True, True])) == 3.5 / 4
    assert auc(np.array([1, 2]), np.array([True, True])) is None


def test_resuming_leaves_a_run_that_is_still_going_alone(tmp_path):
    with checkpoints_in(tmp_path, "options", [], resume=False) as running:
        running.save({"weights": np.zeros(1)}, [{"epoch": 1}], best=1)
        with (
            pytest.raises(InputError, match="still going"),
            checkpoints_in(tmp_path, "options", [], resume=True),
        ):
            pass
        assert running.curve() == [{"epoch": 1}]
