"""The compiler from end to end: trace a program, run the passes, and schedule what is left."""

from collections.abc import Sequence
from typing import NamedTuple

from . import access, reordering, reuse
from .coarsening import Block, Schedule, schedule
from .elements import Body, Element
from .graph import Levels, Node
from .tracer import Parameter, trace


class Passes(NamedTuple):
    reuse: bool
    coarsening: bool
    reordering: bool
    access: bool


class Plan(NamedTuple):
    passes: Passes
    nodes: list[Node]
    schedule: Schedule
    results: Sequence[tuple[Node, Levels]]  # each with the levels of the lists around it
    result_shape: Element  # tuples of places in `results`
    notes: dict[str, dict[str, list[str]]]  # for each pass, what it did, and to which nodes


def make_plan(program: Body, parameters: Sequence[Parameter], names: Sequence[str], passes: Passes) -> Plan:
    graph, result_shape = trace(program, parameters, names)
    notes: dict[str, dict[str, list[str]]] = {}
    if passes.reuse:
        notes["reuse"] = reuse.hoist(graph)
    if passes.access:
        notes["access"] = access.use_kernels(graph)
    if passes.reordering:
        notes["reordering"] = reordering.form_wavefronts(graph)
    if passes.reuse:  # only now is it known which scans remain
        notes["reuse"] |= reuse.keep_products_in_scans(graph)
    steps = schedule(graph, passes.coarsening, passes.access)
    if passes.coarsening:
        blocks = [step for body in steps.values() for step in body if isinstance(step, Block) and step.levels]
        merged = [f"({' '.join(op.name for op in block.ops)})" for block in blocks]
        notes["coarsening"] = {"one block on flat values": merged}
    return Plan(passes, graph.nodes, steps, graph.nodes[-1].args, result_shape, notes)
