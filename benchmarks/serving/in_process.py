"""From request JSON to reply JSON, with no server between."""

import json
import multiprocessing
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import cache, partial
from itertools import chain, tee
from pathlib import Path

import numpy as np
import torch

from jagrank.models import Ranker
from jagrank.models.threads import one_thread
from jagrank.service.wire.fast_reader import read_request_quickly

from .. import Row
from ..memory import peak_extra_bytes
from ..timing import Call, measure
from . import compiled
from .peers import Recipe, answer_in_batches, plain_ranker, require_same_replies, resolve_all
from .workloads import Workload, body

Parser = Callable[[bytes], object]
PADDED_32 = Recipe("padded", 32)
_ALONE = Recipe("padded", 1)
_RETURNS = 16
_plain, _own = cache(plain_ranker), cache(Ranker.load)
_share: list[bytes] = []  # a worker process's requests


def ours(ranker: Ranker, bodies: Sequence[bytes], parse_json: Parser = json.loads) -> Iterator[bytes]:
    """As `jagrank rank` does it."""
    jobs, ahead = tee(ranker.resolve(read_request_quickly(body, parse_json)) for body in bodies)
    return map(ranker.answer_as_json, jobs, ranker.scorer.score_all(job.query for job in ahead))


def rate(ranker: Ranker, bodies: Sequence[bytes], parse_json: Parser = json.loads) -> float:
    return len(bodies) / _seconds(partial(_send, ours, ranker, bodies, parse_json))


def _theirs(folder: Path, device: torch.device, bodies: Sequence[bytes], recipe: Recipe) -> Iterator[bytes]:
    ranker = _plain(folder, recipe.layout, device)
    return answer_in_batches(ranker, resolve_all(ranker, bodies), recipe)


def _send(answer: Callable[..., Iterator[bytes]], *arguments: object) -> int:
    """Each reply is dropped once it is written, as a server's would be."""
    return sum(map(len, answer(*arguments)))


def _recipes(device: torch.device, quick: bool) -> list[Recipe]:
    sizes = (2,) if quick else (4, 8, 16, 32, 128) if device.type == "cpu" else (32, 128, 512)
    padded = [Recipe("padded", size, by_length) for size in sizes for by_length in (True, False)]
    return padded + ([_ALONE, *(Recipe("flat", size) for size in sizes)] if device.type == "cpu" else [])


def _compiled_recipes(device: torch.device, quick: bool) -> list[Recipe]:
    """By length, so that a batch holds little padding."""
    compilers = compiled.installed() if device.type == "cpu" and not quick else []
    return [Recipe(compiler, size, True) for compiler in compilers for size in (1, 4, 16, 64)]


def _start_worker(share: list[bytes]) -> None:
    torch.set_num_threads(1)
    _share[:] = share


def _work(folder: Path, recipe: Recipe | None) -> int:
    """By a peer's recipe, or ours. The replies stay here, so that processes pay nothing for sending them."""
    if recipe is None:
        return _send(ours, _own(folder, device="cpu"), _share)
    return _send(_theirs, folder, torch.device("cpu"), _share, recipe)


def _seconds(call: Call) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _row(case: str, peer: str, own: float, theirs: float, requests: int) -> Row:
    return {
        "case": case,
        "peer": peer,
        "speedup": theirs / own,
        "ours_per_s": requests / own,
        "peer_per_s": requests / theirs,
    }


def throughput(case: str, work: Workload, device: torch.device, quick: bool) -> Iterator[Row]:
    bodies, ranker = work.bodies(), Ranker.load(work.folder, device=device)
    threaded = partial(_send, _theirs, work.folder, device, bodies)
    # In an order that every recipe keeps.
    sample = sorted(bodies[:40], key=lambda one: resolve_all(ranker, [one])[0].history.used)
    peers = {"pytorch-best": _recipes(device, quick), "compiled": _compiled_recipes(device, quick)}
    for recipe in chain(*peers.values()):
        require_same_replies(str(recipe), _theirs(work.folder, device, sample, recipe), ours(ranker, sample))
    with ExitStack() as stack:
        cores = torch.get_num_threads() if device.type == "cpu" and not quick else 0
        by_size, spawn = sorted(bodies, key=len), multiprocessing.get_context("spawn")
        shares = [
            np.random.default_rng(0).permutation(np.array(by_size[n::cores], object)).tolist()
            for n in range(cores)
        ]
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, _start_worker, (share,))) for share in shares
        ]

        def in_processes(recipe: Recipe | None) -> list[int]:
            return [job.result() for job in [worker.submit(_work, work.folder, recipe) for worker in workers]]

        def best_three(recipes: list[Recipe]) -> dict[str, Call]:
            calls: dict[str, Call] = {str(recipe): partial(threaded, recipe) for recipe in recipes}
            calls |= {f"a process a core, {r}": partial(in_processes, r) for r in recipes if workers}
            trials = {name: min(_seconds(call), _seconds(call)) for name, call in calls.items()}
            return {name: calls[name] for name in sorted(trials, key=trials.__getitem__)[:3]}

        finalists = {peer: best_three(recipes) for peer, recipes in peers.items() if recipes}
        own: dict[str, Call] = {"threads": partial(_send, ours, ranker, bodies)}
        own |= {"a process a core": partial(in_processes, None)} if workers else {}
        race = own | {"padded-32": partial(threaded, PADDED_32)}
        race |= {name: call for calls in finalists.values() for name, call in calls.items()}
        seconds = {name: timing.median for name, timing in measure(race, device, quick).items()}
    least = min(seconds[way] for way in own)
    ways = {"ours_by_way": {way: round(len(bodies) / seconds[way]) for way in own}}
    yield _row(case, "padded-32", least, seconds["padded-32"], len(bodies)) | ways
    for peer, calls in finalists.items():
        best = min(calls, key=seconds.__getitem__)
        yield _row(case, peer, least, seconds[best], len(bodies)) | {"recipe": best}


def lone(case: str, work: Workload, device: torch.device, quick: bool) -> Iterator[Row]:
    """One request at a time. Every batching peer then does the same thing, on all threads or on one."""
    bodies = work.bodies()[:128]
    ranker = Ranker.load(work.folder, device=device)
    threads = torch.get_num_threads()

    def theirs(count: int) -> None:
        torch.set_num_threads(count)
        _send(_theirs, work.folder, device, bodies, _ALONE)
        torch.set_num_threads(threads)

    calls = {
        "ours": lambda: [_send(ours, ranker, [one]) for one in bodies],
        "all": partial(theirs, threads),
        "one": partial(theirs, 1),
    }
    own, *peers = (timing.median for timing in measure(calls, device, quick).values())
    yield _row(case, "pytorch-best", own, min(peers), len(bodies))


def also_on_one_thread(measure: Callable[..., Iterator[Row]]) -> Callable[..., Iterator[Row]]:
    """As in a server's worker, where no thread waits for Python's lock."""

    def twice(*arguments: object) -> Iterator[Row]:
        for threads in nullcontext(), one_thread():
            with threads:
                rows = [row | {"threads": torch.get_num_threads()} for row in measure(*arguments)]
            yield from rows

    return twice


@also_on_one_thread
def returning(case: str, work: Workload, device: torch.device, quick: bool) -> Iterator[Row]:
    """Each round, every user sends their whole history again, with one more event."""
    rounds = 2 if quick else _RETURNS
    rankers = [Ranker.load(work.folder, device=device, history_cache_mb=size) for size in (128, 0)]
    users = [pair for pair in zip(work.histories, work.candidates, strict=True) if len(pair[0]) > rounds]
    seconds = []
    for hidden in range(rounds, -1, -1):
        bodies = [body(events[: len(events) - hidden], candidates) for events, candidates in users]
        seconds.append([_seconds(partial(_send, ours, ranker, bodies)) for ranker in rankers])
        require_same_replies("uncached", *(ours(ranker, bodies[::16]) for ranker in rankers))
    stats = rankers[0].scorer.forward.history_stats()
    facts = {
        "users": len(users),
        "at_the_cap": sum(len(events) > rankers[0].settings.max_history for events, _ in users),
    }
    yield (
        _row(case, "uncached", *np.median(seconds[1:], 0).tolist(), len(users))
        | facts
        | {"cache_mb": stats.size_bytes / 2**20}
    )


def _peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """The peak of torch's allocations, plus on the CPU that of NumPy's and Python's."""
    call()
    tracemalloc.start()
    call()
    arrays = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_extra_bytes(call, device) + arrays * (device.type == "cpu")


def memory(case: str, work: Workload, device: torch.device, quick: bool) -> Iterator[Row]:
    """The mean, over batches of 32 requests."""
    rankers = Ranker.load(work.folder, device=device), _plain(work.folder, "padded", device)
    queries = [job.query for job in resolve_all(rankers[0], work.bodies())]
    batches = [queries[start : start + 32] for start in range(0, len(queries), 32)]
    own, theirs = (
        np.mean([_peak_bytes(partial(r.scorer.score, batch), device) for batch in batches]) for r in rankers
    )
    yield {
        "case": case,
        "peer": "padded-32",
        "share": own / theirs,
        "ours_mb": own / 2**20,
        "peer_mb": theirs / 2**20,
    }


def scaling(case: str, work: Workload, device: torch.device, quick: bool) -> Iterator[Row]:
    """`work` has 1,000 candidates."""
    ranker = Ranker.load(work.folder, device=device)
    few = work._replace(candidates=[c[:100] for c in work.candidates])
    queue = few.bodies()[:50]
    loads = {"base": queue, "candidates": work.bodies()[:50], "queue": queue * 10}
    calls = {name: partial(_send, ours, ranker, bodies) for name, bodies in loads.items()}
    seconds = measure(calls, device, quick)
    peaks = {name: _peak_bytes(call, device) for name, call in calls.items()}
    for name in "candidates", "queue":
        growth = {
            "time": seconds[name].median / seconds["base"].median,
            "memory": peaks[name] / peaks["base"],
        }
        yield {"case": case, "ten_times_the": name} | growth
