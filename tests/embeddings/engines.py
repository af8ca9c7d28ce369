"""Copy engines that misbehave, on whichever device the store is."""

import itertools
import random
import time

from jagrank.models.embeddings.engines import engine_for


def with_hook(hook):
    """Makes engines that call `hook` before each load and each save."""

    def after_hook(copy):
        def hooked(rows, slots):
            hook()
            return copy(rows, slots)

        return hooked

    def make(table, store, workers):
        engine = engine_for(table, store, workers)
        engine.load, engine.save = after_hook(engine.load), after_hook(engine.save)
        return engine

    return make


def random_pauses(seed):
    """Mostly none, so that a long one is overtaken."""
    choose = random.Random(seed).choice
    return lambda: time.sleep(choose([0, 0, 0.001, 0.006]))


def delaying(seed):
    return with_hook(random_pauses(seed))


def late_write_backs(table, store, workers):
    """Every third save is so slow that the next two exchanges overtake it."""
    engine, pauses = engine_for(table, store, workers), itertools.cycle([0.02, 0, 0])
    save = engine.save

    def late_save(rows, slots):
        time.sleep(next(pauses))
        save(rows, slots)

    engine.save = late_save
    return engine
