"""The same value is computed twice.

The default edge pipeline merges nothing, so both copies run on every call. The fix keeps the
first.

Some equal nodes must stay apart, and are not reported: random and mutating operators, nodes that
fill different output slots, dequantize nodes before partitioning, TOSA rescales, constants, and
the inner steps of a decomposed operator that a backend matches as a whole.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.aliasing import escaping
from graphlint.analysis.numbering import first_equal
from graphlint.analysis.quantization import grid_of
from graphlint.analysis.state import constants
from graphlint.ir.operators import FUSED
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules.costs import MIN_CYCLES, cycles_by_node, total

#: Merging these gains nothing, or takes something from the partitioner or from Vela.
_NEVER = ("input", "const", "dequantize", "rescale", "identity")
_FREE = ("reshape", "getitem", "quantize")


@rule(
    "common-subexpression",
    ("export", "edge", "tosa"),
    cost=True,
    least_cycles=MIN_CYCLES,
    nested=True,
)
def check(graph: Mirror, context: Context) -> Iterator[Fault[list[tuple[Node, Node]]]]:
    first, cycles = first_equal(graph), cycles_by_node(graph, context)
    # Outputs and write-backs must not come to share memory, through views either.
    leaving = escaping(graph)
    slot_of = {first[n.name]: n.name for n in reversed(graph.nodes) if n.name in leaving}
    merged: dict[Node, Node] = {}
    for node in graph.nodes:
        kept = first[node.name]
        fills_another_slot = node.name in leaving and slot_of[kept] != node.name
        if kept is not node and not fills_another_slot and _may_merge(graph, node, kept, first):
            merged[node] = kept
    # A copied branch is reported once, at its first operator, and its other operators go with it.
    branch_of: dict[Node, list[Node]] = {}
    branches = []
    for node in graph.nodes:
        earlier = next(
            (branch_of[source] for source in graph.operands(node) if source in branch_of), None
        )
        if first[node.name] is not node and node.name not in constants(graph):
            branch_of[node] = earlier or []
            branches += [] if earlier else [branch_of[node]]
            branch_of[node].append(node)
    for branch in branches:
        removed = [node for node in branch if node in merged]
        work = [node for node in removed if node.op not in _FREE]
        if graph.dialect == "edge" and not work:
            work = [node for node in branch if removed and node.op not in _FREE + _NEVER]
        spent = total(cycles, branch) if context.oracle else None
        if work and spent != 0 and (spent or not work[0].is_generated):
            more = f", and so is the {work[-1].op} after it" if len(work) > 1 else ""
            message = f"{work[0].op} is computed a second time{more}"
            original = first[work[0].name].source
            elsewhere = original and original.file and original != work[0].source
            notes = (
                {"first": f"line {original.line}: {original.code}"}
                if original and elsewhere
                else {}
            )
            plan = [(node, merged[node]) for node in removed]
            yield Fault(
                message,
                [*work, first[work[0].name]],
                notes=notes,
                fix="compute it once",
                plan=plan,
                cycles=spent,
            )


def _may_merge(graph: Mirror, node: Node, kept: Node, first: dict[str, Node]) -> bool:
    if node.op in _NEVER or node.name in constants(graph):
        return False
    if graph.stage == "tosa":
        return node.dtype not in ("int32", "int48")
    if _is_inner_step(graph, node) or _is_inner_step(graph, kept):
        return False
    # A quantized operator takes its output scale from its readers, and they must agree.
    grids = {grid_of(user) for value in (node, kept) for user in graph.users(value)}
    return len(grids) <= 1 or node.op == "quantize" or not any(grids)


def _is_inner_step(graph: Mirror, node: Node) -> bool:
    call = node.marks.call
    if graph.dialect == "edge" and call and any(u.marks.call == call for u in graph.users(node)):
        return not all(user.op in ("quantize", "dequantize") for user in graph.users(node))
    is_quantized = any(source.op == "dequantize" for source in graph.operands(node))
    return is_quantized and any(u.op.removesuffix("_") in FUSED for u in graph.users(node))
