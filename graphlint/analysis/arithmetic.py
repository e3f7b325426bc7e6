"""The multiply-accumulates of an exported program's convolutions and matrix products."""

from __future__ import annotations

from math import prod

from ..ir.mirror import Mirror, Node, Ref
from ..ir.sizes import static

#: The position of the operand whose last axis is summed over.
_PRODUCTS = {"linear": 0, "mm": 0, "bmm": 0, "matmul": 0, "addmm": 1, "baddbmm": 1}


def macs_of(graph: Mirror, node: Node) -> int:
    """0 for any other operator, and where a size is dynamic."""
    operands = [graph[value.name] for value in node.args.values() if isinstance(value, Ref)]
    shapes = [shape for own in (node, *operands[:2]) if (shape := static(own.shape))]
    if len(shapes) < 3:
        return 0
    result, first, second = shapes
    if node.op.startswith("conv"):
        is_transposed = "transpose" in node.op or node.args.get("transposed")
        return prod(first if is_transposed else result) * prod(second[1:])
    if node.op == "scaled_dot_product_attention":
        return (prod(first) + prod(result)) * second[-2]
    return prod(result) * shapes[1 + _PRODUCTS[node.op]][-1] if node.op in _PRODUCTS else 0
