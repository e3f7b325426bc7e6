"""The NPU computes the same value from constants on every call.

Position embeddings that are looked up or sliced in `forward` are the usual case.

The fix computes the value once on the TOSA reference model and stores it.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import constants
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.costs import MIN_CYCLES, cycles_by_node


@rule("constant-computation", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    cycles = cycles_by_node(graph, context)
    fixed = constants(graph) if cycles else frozenset()
    spent: dict[str, int] = {}
    for node in graph.nodes:
        if node.name not in fixed:
            continue
        # A constant's cost is charged to its first reader only.
        spent[node.name] = cycles.get(node.name, 0) + sum(
            spent.pop(name, 0) for name in node.inputs
        )
        readers = graph.users(node)
        # A widening rescale belongs to its reader, which Vela fuses it with.
        is_result = any(user.name not in fixed or user.dtype == "int32" for user in readers)
        if (
            is_result
            and node.dtype in ("int8", "int16", "bool")
            and node.name not in graph.returned
        ) and (cost := spent.pop(node.name)):
            message = f"{node.type} is computed from constants on every call"
            yield Fault(message, [node], fix="store the result", cycles=cost)
