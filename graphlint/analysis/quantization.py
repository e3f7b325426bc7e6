"""Quantize and dequantize nodes, and their parameters."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir.mirror import Mirror, Node
from . import once

_FLOAT32_DOUBT = 1e-4


@dataclass(frozen=True, slots=True)
class Grid:
    """The values that a per-tensor quantization can hold."""

    scale: float
    zero_point: int
    lowest: int
    highest: int
    dtype: str

    @property
    def low(self) -> float:
        return (self.lowest - self.zero_point) * self.scale

    @property
    def high(self) -> float:
        return (self.highest - self.zero_point) * self.scale

    def has_ties_on(self, other: Grid) -> bool:
        """Whether a value falls midway between two of the other's, where CPU and NPU round apart."""
        ratio = self.scale / other.scale if other.scale else 0.5
        steps = range(self.lowest - self.zero_point, self.highest - self.zero_point + 1)
        return any(abs(step * ratio % 1 - 0.5) < _FLOAT32_DOUBT for step in steps[: 2**16])

    def __str__(self) -> str:
        return f"scale {self.scale:.6g}, zero point {self.zero_point}"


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
