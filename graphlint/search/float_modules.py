"""The modules that no integer type holds, and that are worth leaving in float."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from ..ir.mirror import Mirror, Node
from ..ir.sizes import static
from ..rules.accuracy import Network

#: A module is left in float only for this share of the noise, and some of the arithmetic must stay.
_STANDS_OUT, _MOST_ON_CPU = 0.25, 0.8
_MOST_MODULES = 4


def noisiest_modules(network: Network) -> list[str]:
    """Modules, the worst first, for as long as one stands out among the rest."""
    graph, noise, work = network.graph, defaultdict[str, float](float), Counter[str]()
    for node in (node for node in graph.nodes if node.inputs):
        work[_module(node)] += _work(graph, node)
    for reading in network.readings:
        ends = [graph.by_name.get(name) for name in (reading.source, reading.reader)]
        for node in (operators := [node for node in ends if node and node.inputs]):
            noise[_module(node)] += reading.noise / len(operators)
    found: list[str] = []
    for module in sorted(noise, key=noise.__getitem__, reverse=True)[:_MOST_MODULES]:
        inside = tuple(f"{name}." for name in (*found, module))
        on_cpu = sum(count for name, count in work.items() if f"{name}.".startswith(inside))
        rest = sum(own for name, own in noise.items() if name not in found)
        if not module or noise[module] < _STANDS_OUT * rest or on_cpu > _MOST_ON_CPU * work.total():
            break
        found.append(module)
    return found


def _module(node: Node) -> str:
    return node.source.module if node.source else ""


def _work(graph: Mirror, node: Node) -> int:
    """Its results, times the products that are summed for each."""
    first, *others = (static(operand.shape) or (1,) for operand in graph.operands(node))
    summed = first[-1] if node.op in ("linear", "matmul", "mm", "bmm") else 1
    summed = math.prod(others[0][1:]) if node.op.startswith("conv") and others else summed
    return math.prod(static(node.shape) or (1,)) * summed
