"""Reordering: a scan within a scan becomes one wavefront. `scans` then advances all rows together.

When the outer scan's state is a list and the inner scan walks that list, cell (i, j) needs only cells
(i - 1, j) and (i, j - 1). All cells with the same i + j can run at once: I + J steps instead of I * J.
"""

from .graph import Graph, Node, Notes, aten, is_kind, is_op, levels, loops, spec

# A wave reads the weights of every outer step. Beyond this many numbers each, they no longer stay in the
# cache, and the plain order is better: it keeps one set there, and does its input products in one piece.
MAX_WAVEFRONT_WEIGHTS = 2**18


def form_wavefronts(graph: Graph) -> Notes:
    joined, declined = [], []
    for outer in graph.nodes:  # inner scans close first, so a nest of three joins from the inside out
        if not is_kind(outer, "scan"):
            continue
        body = [node for node in graph.nodes if outer.args[0] in loops(node)]
        if (inner := _skewable_inner_scan(outer, body)) is None:
            continue
        if _varying_weights(body) > MAX_WAVEFRONT_WEIGHTS:
            declined.append(f"{outer.name} and {inner.name}")
        else:
            joined.append(f"{outer.name} and {inner.name}")
            _join(graph, outer, inner)
    return {"joined in a wavefront": joined, "left nested, as their weights are large": declined}


def list_scans(graph: Graph) -> Notes:
    return {"all rows advance together": [node.name for node in graph.nodes if is_kind(node, "scan")]}


def _skewable_inner_scan(outer: Node, body: list[Node]) -> Node | None:
    """The scan in `body`, if all else there works cell by cell, on the cells that this scan walks."""
    scans = [node for node in body if is_kind(node, "scan")]
    if len(scans) != 1:
        return None
    loop, (inner_loop, inner_carries, _) = outer.args[0], scans[0].args
    cells = levels(loop) + inner_loop.args[0]
    cell_by_cell = all(
        levels(node) == cells and (is_op(node) or is_kind(node, "loop", "carry", "scan", "states"))
        for node in body
        if node is not loop
    )
    starts_afresh = all(loop not in loops(carry.args[2]) for carry in inner_carries)
    return scans[0] if cell_by_cell and starts_afresh else None


def _varying_weights(body: list[Node]) -> int:
    matrices = {node.args[1] for node in body if is_kind(node, aten.matmul.default)}
    return sum(spec(matrix).shape.numel() for matrix in matrices if levels(matrix))


def _join(graph: Graph, outer: Node, inner: Node) -> None:
    (loop, carries, updates), (inner_loop, inner_carries, inner_updates) = outer.args, inner.args
    loop.update_arg(0, loop.args[0] + inner_loop.args[0])
    for carry in carries:
        carry.update_arg(3, ())
    outer.args = loop, carries + inner_carries, updates + inner_updates
    for states in list(inner.users):
        graph.replace(states, inner_updates[states.args[1]])
    graph.fx.erase_node(inner)
    graph.replace(inner_loop, loop)
    graph.settle()
