"""The compiler from end to end: trace a program, run the passes, and schedule what is left."""

from collections.abc import Sequence
from typing import NamedTuple

from . import access, coarsening, reordering, reuse
from .elements import Body, Element
from .graph import Levels, Node, Notes
from .tracer import Parameter, trace


class Passes(NamedTuple):
    reuse: bool
    coarsening: bool
    reordering: bool
    access: bool


class Plan(NamedTuple):
    passes: Passes
    nodes: list[Node]
    schedule: coarsening.Schedule
    results: Sequence[tuple[Node, Levels]]  # each with the levels of the lists around it
    result_shape: Element  # tuples of places in `results`
    notes: dict[str, Notes]  # for each pass


_REWRITES = (
    ("reuse", reuse.hoist),
    ("reordering", reordering.form_wavefronts),
    ("reuse", reuse.rearrange),
    ("access", access.use_kernels),
    ("reuse", reuse.keep_products_in_scans),  # only now is it known which scans remain
    ("reordering", reordering.list_scans),
)


def make_plan(program: Body, parameters: Sequence[Parameter], names: Sequence[str], passes: Passes) -> Plan:
    graph, result_shape = trace(program, parameters, names)
    notes: dict[str, Notes] = {name: {} for name, is_on in passes._asdict().items() if is_on}
    for name, rewrite in _REWRITES:
        if name in notes:
            notes[name] |= rewrite(graph)
    steps = coarsening.schedule(graph, passes.coarsening, passes.access)
    if passes.coarsening:
        notes["coarsening"] = coarsening.list_blocks(steps)
    return Plan(passes, graph.nodes, steps, graph.nodes[-1].args, result_shape, notes)
