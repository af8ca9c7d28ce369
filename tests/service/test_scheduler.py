import asyncio
import threading
from types import SimpleNamespace

from jagrank.service.engine.scheduler import Scheduler
from jagrank.service.errors import ServiceError, Unavailable
from tests.servers import eventually


class Engine:
    """A query is its own token count, and its result is its negative. It computes only while `open`."""

    token_budget, prepares_ahead = 10, True

    def __init__(self):
        self.open, self.busy, self.broken = threading.Event(), threading.Event(), False
        self.prepared, self.released, self.expected = [], [], set()

    def tokens(self, query):
        return abs(query)

    def expect(self, query):
        self.expected.add(query)
        return query

    def forget(self, ticket):
        self.expected.discard(ticket)

    def prepare(self, queries):
        self.prepared.append(queries)
        return queries

    def compute(self, queries):
        self.busy.set()
        self.open.wait()
        if self.broken or min(queries) < 0:
            raise RuntimeError("no")
        return [-query for query in queries]

    def release(self, queries):
        self.released.append(queries)


def run(scenario):
    """The scenario starts with the engine held on the query 1."""

    async def main():
        scheduler = Scheduler(lambda: engine.compute([1]), lambda _: None)
        first = scheduler.submit(engine, 1)
        await until(engine.busy.is_set)
        try:
            await scenario(scheduler, engine)
        finally:
            engine.open.set()
            scheduler.close()
            await asyncio.gather(first.reply, return_exceptions=True)

    engine = Engine()
    asyncio.run(main())
    assert sorted(engine.released) == sorted(engine.prepared)
    assert not engine.expected
    return engine.released[1:]


async def finish(engine, entries):
    engine.open.set()
    return await asyncio.gather(*(entry.reply for entry in entries), return_exceptions=True)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def test_waiting_requests_are_packed_in_order_by_budget_and_a_large_one_goes_alone():
    async def scenario(scheduler, engine):
        entries = [scheduler.submit(engine, size) for size in (2, 3, 4, 5, 99, 6, 1)]
        await until(lambda: [2, 3, 4] in engine.prepared)  # while the first batch still computes
        assert await finish(engine, entries) == [-2, -3, -4, -5, -99, -6, -1]

    assert run(scenario) == [[2, 3, 4], [5], [99], [6, 1]]


def test_a_large_budget_need_not_fill_before_the_next_batch_is_prepared():
    async def scenario(scheduler, engine):
        engine.token_budget = 131_072
        entries = [scheduler.submit(engine, size) for size in (2_000, 3_000, 7)]
        await until(lambda: [2_000, 3_000] in engine.prepared)
        await finish(engine, entries)

    assert run(scenario) == [[2_000, 3_000], [7]]


def test_a_batch_holds_one_version():
    async def scenario(scheduler, engine):
        (other := Engine()).open.set()
        await finish(engine, [scheduler.submit(*pair) for pair in ((engine, 2), (other, 3), (engine, 4))])
        assert other.released == [[3]]

    assert run(scenario) == [[2, 4]]  # or a split would leave only tiny batches


def test_a_withdrawn_request_leaves_the_backlog_and_is_never_computed():
    async def scenario(scheduler, engine):
        leaving, staying = scheduler.submit(engine, 2), scheduler.submit(engine, 3)
        assert scheduler.backlog() == 2
        scheduler.withdraw(leaving)
        assert scheduler.backlog() == 1
        await finish(engine, [staying, scheduler.submit(engine, 5)])

    assert run(scenario) == [[3, 5]]


def test_results_that_a_busy_event_loop_has_not_fetched_count_as_queued():
    async def scenario(scheduler, engine):
        entries = [scheduler.submit(engine, 9), scheduler.submit(engine, 8)]
        engine.open.set()
        eventually(lambda: len(engine.released) == 3)  # blocks the loop
        assert scheduler.backlog() >= 2
        await finish(engine, entries)
        assert scheduler.backlog() == 0

    run(scenario)


def test_a_request_that_breaks_its_batch_harms_no_other():
    async def scenario(scheduler, engine):
        before, failure, after = await finish(
            engine, [scheduler.submit(engine, query) for query in (2, -3, 4)]
        )
        assert (before, type(failure), after, scheduler.fault) == (-2, ServiceError, -4, None)

    run(scenario)


def test_a_broken_device_is_reported_until_it_recovers():
    async def scenario(scheduler, engine):
        engine.broken = True
        assert isinstance((await finish(engine, [scheduler.submit(engine, 2)]))[0], Unavailable)
        assert "device is failing" in scheduler.fault
        engine.broken = False
        await until(lambda: scheduler.fault is None)
        assert await scheduler.submit(engine, 4).reply == -4

    run(scenario)


def test_closing_finishes_what_was_accepted():
    async def scenario(scheduler, engine):
        for size in 7, 8, 9:
            scheduler.submit(engine, size)

    assert run(scenario) == [[7], [8], [9]]


def test_on_one_core_the_loop_runs_short_batches_and_the_thread_long_ones(monkeypatch):
    class Timed(Engine):
        prepares_ahead = False

        def compute(self, queries):
            on_loop.append(threading.current_thread() is threading.main_thread())
            clock[0] += sum(queries) / 256  # so five tokens are short, and six are not
            return super().compute(queries)

    async def main():
        scheduler = Scheduler(lambda: Engine.compute(engine, [1]), lambda _: None, one_core=True)
        for queries in [1], [2, 3], [2, 4, 5], [1]:
            entries = [scheduler.submit(engine, query) for query in queries]
            assert await finish(engine, entries) == [-query for query in queries]
        engine.broken = True
        assert isinstance((await finish(engine, [scheduler.submit(engine, 1)]))[0], Unavailable)
        engine.broken = False
        eventually(lambda: not scheduler.fault)
        scheduler.close()

    engine, on_loop, clock = Timed(), [], [0.0]
    monkeypatch.setattr(
        "jagrank.service.engine.scheduler.time", SimpleNamespace(perf_counter=lambda: clock[0])
    )
    asyncio.run(main())
    assert engine.prepared == [[1], [2, 3], [2, 4], [5], [1], [1]]
    assert on_loop == [False, True, False, False, True, True]
