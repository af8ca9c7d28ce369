"""The compiled reader and writer against the plain ones."""

import json
import random
from dataclasses import replace

import numpy as np

from jagrank.models import Ranker, RequestError
from jagrank.models.catalogue.vocabulary import Vocabulary
from jagrank.models.events import action_name
from jagrank.models.requests.rank import RANK
from jagrank.models.scoring.choice import best_first
from jagrank.models.scoring.scorer import Scores
from jagrank.models.strings import Strings
from jagrank.service.wire.bodies import parse_json, read_request
from jagrank.service.wire.fast_reader import split_off_lists
from tests.models.test_ranker import random_bodies

SEEDS = [
    b'{"history": ["a"], "candidates": null, "top_k": null}',
    b'{"history": ["a", 7, {"item": 0, "action": 4.50, "timestamp": 964982703000}], "candidates": [1, "b"]}',
    b'{ "top_k":3,"candidates" : [ ] ,\n"weights":{"history":1},'
    b'"history":[{"timestamp":5,"action":"x","item":"i"}]}',
    b'{"history": [{"item": "eight888", "timestamp": 1700000000.25},'
    b'{"item": "a rather long id", "timestamp": 0.1}]}',
    b'{"exclude": ["history", "]"], "user": "candidates", '
    b'"history": [{"item": "a", "item": "bb"}, {"item": 1}]}',
]
PIECES = [
    *(bytes([byte]) for byte in b'"\\,:.[]{}0-e \x00\xc3'),
    b"null",
    b'"history":[2],',
    b'"item":',
    b"9" * 300,
    b'""',
]


def outcome(read, body):
    try:
        request = read(body)
    except RequestError as error:
        return str(error)
    actions = list(map(action_name, request.history.actions.tolist()))
    candidates = None if request.candidates is None else request.candidates.tolist()
    return (
        request.history.items.tolist(),
        actions,
        repr(request.history.times.tolist()),
        candidates,
        request[2:],
    )


def test_the_shortcut_never_changes_what_a_body_means():
    choose, taken = random.Random(0), 0
    assert all(map(split_off_lists, SEEDS))
    for _ in range(20_000):
        body = choose.choice(SEEDS)
        for _ in range(choose.randrange(3)):
            at = choose.randrange(len(body))
            body = (
                body[:at] + choose.choice([b"", *PIECES]) + body[at + choose.choice([0, 0, 1, 2, 9, 999]) :]
                or b"{"
            )
        found = outcome(read_request, body)
        assert found == outcome(lambda text: RANK.parse(parse_json(text)), body), body
        taken += body not in SEEDS and split_off_lists(body) is not None and not isinstance(found, str)
    assert taken > 300


# JSON spellings for each place in a body: those that the shortcut takes, and those near them.
ID_TEXTS = ['"a"', '"seven77"', '"eight888"', f'"{"x" * 256}"', "0", "17", "9" * 30, '"history"', '"]},"']
TIME_TEXTS = ["0", "0.1", "99999999999.5", "100000000000", "99999999999999", "100000000000000"]
TIME_TEXTS += ["1767225600123456", "176722560012345.5", str(2**53 - 1)]
ODD_TEXTS = [
    '""',
    f'"{"x" * 257}"',
    '"é"',
    r'"\u0061"',
    r'"\ud800"',
    '"\x7f"',
    '"\t"',
    "null",
    "true",
    "[]",
    "{}",
]
ODD_TEXTS += [
    "-0",
    "-1",
    "01",
    "1.",
    "3.0",
    "1e3",
    "1e999",
    str(2**53 + 1),
    "1767225600123456789",
    '"2026-01-31"',
]


def random_json(choose):
    def value(usual):
        return choose.choice(ODD_TEXTS if choose.random() < 0.04 else usual)

    def joined(parts, brackets):
        space = choose.choice(["", " ", "\r\n\t"])
        return brackets[0] + space + f"{space},{space}".join(parts) + space + brackets[1]

    def fields(makers, names):
        return joined([f'"{name}"{choose.choice([":", " : "])}{makers[name]()}' for name in names], "{}")

    def entries(make):
        return lambda: joined([make() for _ in range(choose.randrange(5))], "[]")

    def an_id():
        return value(ID_TEXTS)

    def event():
        makers = {
            "item": an_id,
            "action": lambda: value(['"Cart"', "4.50"]),
            "timestamp": lambda: value(TIME_TEXTS),
        }
        names = ["item", *choose.choices(list(makers), k=choose.randrange(4))]
        return fields(makers, choose.sample(names, len(names))) if choose.random() < 0.7 else an_id()

    makers = {
        "history": entries(event),
        "candidates": entries(an_id),
        "exclude": entries(an_id),
        "user": an_id,
    }
    return fields(makers, choose.choices(list(makers), [3, 2, 1, 1], k=choose.randrange(1, 4))).encode()


def test_the_shortcut_agrees_with_the_library_on_generated_and_damaged_bodies():
    choose, taken, refused = random.Random(1), 0, 0
    for _ in range(10_000):
        body = bytearray(random_json(choose))
        if choose.random() < 0.3:
            at = choose.randrange(len(body))
            body[at : at + choose.choice([0, 1, 9_999])] = choose.randbytes(choose.randrange(3))
        found = outcome(read_request, body := bytes(body))
        assert found == outcome(lambda text: RANK.parse(parse_json(text)), body), body
        refused += isinstance(found, str)
        taken += not isinstance(found, str) and split_off_lists(body) is not None
    assert taken > 3_000 and refused > 1_000


def test_the_longest_lists_take_the_shortcut_and_longer_ones_do_not():
    for field in "history", "candidates":
        longest, longer = (json.dumps({field: [1] * n}, separators=",:").encode() for n in (10_000, 10_001))
        split = split_off_lists(longest)
        assert len(split.history.items) + len(split.candidates) == 10_000
        assert split_off_lists(longer) is None


def test_scores_are_sorted_stably_as_they_print():
    random = np.random.default_rng(0)
    for size in *range(20), 100, 1_000:
        steps = random.integers(-5, 5, size)
        rounded, order = best_first(steps * 1e-6 + random.uniform(-4e-7, 4e-7, size))
        assert order.tolist() == np.argsort(-steps, kind="stable").tolist()
        assert rounded.tolist() == (steps / 1e6).tolist()


def test_the_json_reply_is_the_typed_one(ranker):
    for body in random_bodies(30):
        job = ranker.resolve(RANK.parse(body | {"top_k": 10, "weights": {"cart": 2}}))
        (found,) = ranker.scorer.score([job.query])
        assert json.loads(ranker.answer_as_json(job, found)) == ranker.answer(job, found).to_dict()


def test_odd_ids_names_and_numbers_are_written_rightly(ranker):
    ids = ['"\\', "\0\n\x7f", "é😀", '</script> and then a "quote"', "plain"]
    model = replace(ranker.model, vocabulary=Vocabulary.of(ids), names=Strings.of(["", *ids[:4]]))
    odd = Ranker(model, 1, ranker.scorer.table)
    job = odd.resolve(RANK.parse({"candidates": [*ids, 'new"']}))
    found = Scores(np.arange(5), np.array([123456789.5, 9.9999996, 4e-7, -4e-7, -10.25]), np.eye(5, 3))
    reply = json.loads(odd.answer_as_json(job, found))
    assert reply == odd.answer(job, found).to_dict()
    assert [item["item"] for item in reply["items"]] == [*ids, 'new"']
    assert [item["score"] for item in reply["items"]] == [123456789.5, 10, 0, 0, -10.25, None]
