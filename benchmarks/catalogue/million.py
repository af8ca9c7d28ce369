"""A million items over HTTP, beside the last release. Both open one model, of the released format."""

import json
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from jagrank.models.catalogue.vocabulary import Vocabulary
from jagrank.models.scoring.fused.products import PRECISIONS
from jagrank.models.storage.files import seal
from jagrank.models.strings import Strings

from .. import Row, datasets
from ..serving import released
from ..serving.over_http import Server, drive, started
from .beauty import attributes_for

_ROOT = Path(__file__).parents[2]
_SPREAD = 0.5  # of a variant around its item, in deviations of the trained vectors
_TURNS, _SECONDS, _RACE_SECONDS = 3, 4, 90


@cache
def folder(quick: bool) -> Path:
    """Beauty as the release trains it. Each item then gets variants, whose vectors lie around its own.

    The model has the default shape for so many items, and like such a version it has no sources.
    """
    trained = (tree := released.unpacked()) / "trained" / f"beauty-for-variants{'-quick' * quick}"
    if (large := trained.with_name(f"{trained.name}-large")).exists():
        return large
    if not (trained / "1").exists():
        users, shape = datasets.events("beauty")[: 200 if quick else None], ("--width", "64", "--layers", "1")
        released.train_released(tree, users, trained, *shape, epochs=1 if quick else 8)
    path = shutil.copytree(trained, Path(tempfile.mkdtemp(dir=tree), "model")) / "1"
    words, tallies = (load_file(path / f"{name}.safetensors") for name in ("vocabulary", "counts"))
    vectors, ids = (
        load_file(path / "items.safetensors")["vectors"],
        Strings(words["ids"], words["ids.starts"]).tolist(),
    )
    draw, size = np.random.default_rng(0), 60_000 if quick else 1_000_000
    parents = np.arange(size) % len(ids)
    noise = draw.standard_normal((size, vectors.shape[1]), np.float32) * _SPREAD * vectors.std(0)
    noise[: len(ids)] = 0
    save_file({"vectors": vectors[parents] + noise}, path / "items.safetensors")

    counts = np.pad(tallies["counts"], (0, size - len(ids)))
    tallies |= {"counts": counts, "by_count": np.argsort(-counts, kind="stable").astype(np.int32)}
    tallies |= {
        "prior": tallies["prior"][parents],
        "offsets": np.pad(tallies["offsets"], (0, size - len(ids)), "edge"),
    }
    save_file(tallies, path / "counts.safetensors")

    titles = pd.read_csv(
        datasets.find("beauty/items.csv.gz"), dtype=str, keep_default_na=False, index_col=0
    ).title
    titles = titles[ids].tolist()
    names = Strings.of(f"{titles[parent]}, no. {row}" for row, parent in enumerate(parents.tolist()))
    vocabulary = Vocabulary.of(ids + [f"variant-{row}" for row in range(len(ids), size)])
    words = {"slots": vocabulary.slots, "ids": vocabulary.ids.data, "ids.starts": vocabulary.ids.starts}
    save_file(words | {"names": names.data, "names.starts": names.starts}, path / "vocabulary.safetensors")
    settings = json.loads((path / "settings.json").read_text())
    kept = {name: value for name, value in settings.items() if name not in ("catalogue", "learned", "trend")}
    (path / "settings.json").write_text(json.dumps(kept))
    (path / "checksums.json").unlink()
    seal(path)
    return path.parent.rename(large)


def _releases_folder(quick: bool) -> Path:
    """The same files, so that the release builds and keeps an index of its own."""
    if not (own := folder(quick).with_suffix(".released")).exists():
        shutil.copytree(folder(quick), own, ignore=shutil.ignore_patterns("index.*"), copy_function=os.link)
    return own


@cache
def histories(quick: bool) -> list[list[str]]:
    return random.Random(0).sample(
        datasets.histories("beauty")[: 200 if quick else None], 20 if quick else 200
    )


@contextmanager
def _serving(
    quick: bool, *flags: str, release: bool = False, samples: list[bytes] | None = None
) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            "jagrank.service",
            "serve",
            _releases_folder(quick) if release else folder(quick),
            "--port",
            "PORT",
            "--store",
            f"{scratch}/store.db",
        ]
        tree = released.unpacked() if release else _ROOT
        with started([*command, "--history-cache-mb", 0, *flags], samples or [b"{}"], tree) as server:
            yield server


def _heavy(quick: bool) -> list[bytes]:
    return [json.dumps({"history": history}).encode() for history in histories(quick)]


def _light(quick: bool) -> list[bytes]:
    ids, choose = sorted({item for own in histories(quick) for item in own}), random.Random(0)
    return [
        json.dumps({"history": x, "candidates": choose.sample(ids, 100)}).encode() for x in histories(quick)
    ]


def _drive(server: Server, bodies: list[bytes], connections: int, quick: bool) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "bodies")).write_bytes(b"\n".join(bodies))
        if (point := drive(server.url, file, connections, 1 if quick else _SECONDS))["errors"]:
            raise RuntimeError(f"{point['errors']} requests failed")
        return point


def _in_turns(servers: dict[str, Server], turn: Callable[[Server], float], quick: bool) -> dict[str, float]:
    figures = {name: [] for name in servers}
    for _ in range(1 if quick else _TURNS):
        for name, server in servers.items():
            with server.running():
                figures[name].append(turn(server))
    return {name: median(own) for name, own in figures.items()}


def rates(quick: bool) -> Iterator[Row]:
    """Whole-catalogue requests a second, with 16 at once."""
    bodies, exact = _heavy(quick), None

    def turn(server: Server) -> float:
        with server.running():
            return _drive(server, bodies, 16, quick)["qps"]

    ways = {"exact": (), "index": ("--retrieval", "index")}
    ways |= {"int8": ("--precision", "int8")} if "int8" in PRECISIONS else {}
    for name, flags in ways.items():
        with (
            _serving(quick, *flags, samples=bodies) as ours,
            _serving(quick, *flags, release=True, samples=bodies) as theirs,
        ):
            figures = released.race(partial(turn, ours), partial(turn, theirs), 0 if quick else _RACE_SECONDS)
        exact = exact or theirs
        figures |= {"top_10_kept": _top_ten_kept(ours, exact), "by_peer": _top_ten_kept(theirs, exact)}
        yield {"retrieval": name, "peer": "released"} | figures


def _top_ten_kept(server: Server, exact: Server) -> float:
    def items(reply: bytes) -> set[str]:
        return {found["item"] for found in json.loads(reply)["items"]}

    pairs = zip(server.replies, exact.replies, strict=True)
    return float(np.mean([len(items(own) & items(true)) / 10 for own, true in pairs]))


def light_beside_heavy(quick: bool) -> Iterator[Row]:
    """The p99 of one connection that names 100 candidates: alone, and beside one that ranks everything."""
    light, heavy = _light(quick), _heavy(quick)
    for release in False, True:
        with _serving(quick, release=release, samples=heavy[:2]) as server, server.running():
            turns = []
            for _ in range(1 if quick else _TURNS):
                alone = _drive(server, light, 1, quick)["p99_ms"]
                with ThreadPoolExecutor() as pool:
                    stream = pool.submit(_drive, server, heavy, 1, quick)
                    turns.append((alone, _drive(server, light, 1, quick)["p99_ms"], stream.result()["qps"]))
        alone, beside, stream = np.median(turns, 0).tolist()
        figures = {"alone_ms": alone, "beside_ms": beside, "ratio": beside / alone, "heavy_per_s": stream}
        yield {"server": "released" if release else "jagrank"} | figures


def updates(quick: bool) -> Iterator[Row]:
    """In calls of 1,000. Nine in ten change an item, and the others add one."""
    count, light = 2_000 if quick else 100_000, _light(quick)
    changes = attributes_for([f"variant-{20_000 + n}" if n % 10 else f"new-{n}" for n in range(count)])
    bodies = [json.dumps({"items": changes[start : start + 1_000]}) for start in range(0, count, 1_000)]
    with _serving(quick) as server, server.running(), ThreadPoolExecutor() as pool, _client(server) as client:

        def post() -> float:
            return sum(_seconds(lambda body=body: client.post("/v1/items", content=body)) for body in bodies)

        posting, points = pool.submit(post), []
        while not posting.done():
            points.append(_drive(server, light, 1, quick=True))
    ranking = {"rankings_per_s": median(x["qps"] for x in points), "p99_ms": max(x["p99_ms"] for x in points)}
    yield {"updates": count, "seconds": posting.result()} | ranking


def search(quick: bool) -> Iterator[Row]:
    """For words that no name has."""
    words = "lipstock", "zebrawood", "shampoo tractor", "serums for tents"

    def turn(server: Server) -> float:
        with _client(server) as client:
            return median(_seconds(lambda q=q: client.get("/v1/items", params={"q": q})) for q in words)

    with _serving(quick) as ours, _serving(quick, release=True) as theirs:
        with ours.running(), _client(ours) as client:
            first = _seconds(lambda: client.get("/v1/items", params={"q": words[0]}))
        yield _against_release(_in_turns({"ours": ours, "released": theirs}, turn, quick)) | {
            "first_ms": 1e3 * first
        }


def stored_user(quick: bool) -> Iterator[Row]:
    """A user with 10,000 events, and 100 candidates, in SQLite."""
    ids, choose = sorted({item for own in histories(quick) for item in own}), random.Random(0)
    events = [{"user": "ada", "item": choose.choice(ids), "timestamp": 1.7e9 + n} for n in range(10_000)]
    asked = json.dumps({"user": "ada", "candidates": choose.sample(ids, 100)})

    def turn(server: Server) -> float:
        with _client(server) as client:
            return median(_seconds(lambda: client.post("/v1/rank", content=asked)) for _ in range(50))

    with _serving(quick) as ours, _serving(quick, release=True) as theirs:
        replies = []
        for server in ours, theirs:
            with server.running(), _client(server) as client:
                client.post("/v1/events", json={"events": events}).raise_for_status()
                replies.append([client.post("/v1/rank", content=asked).content])
        released.require_same_replies("released", *replies)
        yield _against_release(_in_turns({"ours": ours, "released": theirs}, turn, quick))


def _against_release(seconds: dict[str, float]) -> Row:
    own, theirs = seconds["ours"], seconds["released"]
    return {"peer": "released", "speedup": theirs / own, "ours_ms": 1e3 * own, "peer_ms": 1e3 * theirs}


def _client(server: Server) -> httpx.Client:
    return httpx.Client(base_url=server.url, trust_env=False, timeout=120)


def _seconds(call: Callable[[], httpx.Response]) -> float:
    began = time.perf_counter()
    call().raise_for_status()
    return time.perf_counter() - began
