"""An elementwise operator reads a constant from flash again for every row.

A per-channel scale or bias, as in a layer norm, is broadcast over the image. Where constants live
in slow memory, the operator waits for them at each pixel.

The fix has the NPU copy the constant into SRAM once per call.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import constants
from graphlint.ir.operators import ELEMENTWISE
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.costs import MIN_CYCLES, cycles_by_node

#: An elementwise operator on data in SRAM stays well below this.
_SLOW_CYCLES_PER_ELEMENT = 1.0


@rule("costly-broadcast", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    cycles = cycles_by_node(graph, context)
    for node in graph.nodes if cycles else ():
        spent = cycles.get(node.name, 0)
        if node.op not in ELEMENTWISE or not isinstance(node.elements, int):
            continue
        stored = [
            o
            for o in graph.operands(node)
            if o.name in constants(graph) and o.elements not in (1, node.elements)
        ]
        if stored and spent > _SLOW_CYCLES_PER_ELEMENT * node.elements:
            message = f"{node.op} of {node.type} keeps reading a constant from slow memory"
            yield Fault(message, [node], fix="copy the constant into SRAM first", cycles=spent)
