"""Quantize and dequantize nodes, and their parameters."""

from __future__ import annotations

from ..ir.grid import Grid
from ..ir.mirror import Mirror, Node
from . import once


def grid_of(node: Node) -> Grid | None:
    """The parameters of a per-tensor quantize or dequantize node."""
    if node.op not in ("quantize", "dequantize") or "per_tensor" not in node.target:
        return None
    match list(node.args.values())[1:6]:
        case [float() | int() as scale, int(zero), int(lowest), int(highest), dtype]:
            stored = dtype if isinstance(dtype, str) else "integer"
            return Grid(float(scale), zero, lowest, highest, stored)
    return None


def input_grid(node: Node) -> Grid | None:
    """The grid of a value that a dequantize node makes."""
    return grid_of(node) if node.op == "dequantize" else None


def output_grid(mirror: Mirror, node: Node) -> Grid | None:
    """The grid that a value is quantized to next."""
    grids = (grid_of(user) for user in mirror.users(node) if user.op == "quantize")
    return next(filter(None, grids), None)


@once
def is_quantized(mirror: Mirror) -> bool:
    return any(n.op in ("quantize", "dequantize") for m in mirror.walk() for n in m.nodes)
