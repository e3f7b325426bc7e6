"""The float operators between one tensor of integers and the next, as exact real arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...analysis.quantization import grid_of, input_grid
from ...analysis.state import constants
from ...errors import Declined
from ...integers.fingerprints import Fingerprints
from ...integers.linear import Linear
from ...integers.primitives import Array, Values
from ...integers.requantizing import LONG_SUM_PRECISION, MARGIN, PRECISION, Requantizings
from ...ir.grid import Grid
from ...ir.mirror import Mirror, Node, Ref
from ...tosa.ops import dims
from ..fx.exact import is_pointwise
from .arithmetic import ARITHMETIC, LONG_SUMS
from .calls import no_proof
from .selections import SELECTIONS, only_moves
from .tables import Tables

CASTS = "_to_copy", "_to_dim_order_copy"


def is_integer(node: Node) -> bool:
    return node.dtype is not None and not node.is_float


def clamp_of(grid: Grid) -> tuple[int, int]:
    """TOSA clamps to the type, which has one more value below zero than a symmetric grid."""
    lowest = np.iinfo(grid.dtype).min
    return lowest if grid.lowest == lowest + 1 else grid.lowest, grid.highest


def shaped(values: Values, node: Node) -> Values:
    shape = dims(node)
    return values.reshape(shape) if values.size == node.elements else np.broadcast_to(values, shape)


@dataclass
class Region:
    """`leaves` are the tensors of integers that it starts from."""

    graph: Mirror
    leaves: Mapping[str, Linear]
    constant: Callable[[Node], Array]
    requantizings: Requantizings
    tables: Tables
    #: Each operator's result before it is rounded, in steps.
    unrounded: dict[Node, Linear] = field(default_factory=dict)
    #: The kind of fingerprint that each result has before its clamp.
    unclamped: dict[Node, int] = field(default_factory=dict)
    #: The operators that are right but for something, such as a coarse table.
    flaws: dict[Node, str] = field(default_factory=dict)

    def node(self, argument: Ref) -> Node:
        return self.graph[argument.name]

    def integers(self, argument: Any) -> Values:
        """A true is -1, as on the NPU."""
        if not isinstance(argument, Ref):
            if argument % 1:
                raise Declined("it mixes integers with a fraction")
            return np.asarray(int(argument))
        if not is_integer(node := self.node(argument)):
            raise Declined(f"it makes integers of the result of {node.op}")
        if node.name in constants(self.graph):
            return self.constant(node).astype(np.int64) * (-1 if node.dtype == "bool" else 1)
        return self.leaves[node.name].as_integers()

    def real(self, argument: Any) -> Linear:
        if not isinstance(argument, Ref):
            return Linear.number(argument)
        node = self.node(argument)
        if node.op == "dequantize":
            return self._dequantized(node)
        if only_moves(node) and (grid := self._own_grid(argument)):
            return _on_scale(Linear.of(OnGrid(self, grid).codes(argument)), grid)
        if node.name in constants(self.graph):
            return Linear.number(self.constant(node))
        if is_integer(node):
            return Linear.of(self.integers(argument), -1 if node.dtype == "bool" else 1)
        if node.op in CASTS and node.dtype == "float32":
            return self.real(node.args["self"])
        if node.op not in ARITHMETIC:
            raise no_proof(node)
        return ARITHMETIC[node.op](self.real, node)

    def own_codes(self, argument: Ref) -> tuple[Values, Grid]:
        """The integers that a float value has been dequantized from, and their grid."""
        if not (grid := self._own_grid(argument)):
            raise Declined("an operand is not a quantized tensor")
        return OnGrid(self, grid).codes(argument), grid

    def rounded(self, node: Node, grid: Grid) -> Values:
        """A result on a grid, as the TOSA graph has it."""
        if node.op not in (*ARITHMETIC, *CASTS) and len(node.inputs) == 1 and is_pointwise(node):
            exact, flaw = self.tables.of(node, *self.own_codes(Ref(node.inputs[0])), grid)
            self.flaws |= {node: flaw} if flaw else {}
        else:
            exact = self.real(Ref(node.name)).affine(1 / grid.scale, grid.zero_point)
            self.unrounded[node] = exact
        # Only what TOSA has computed tells which reading of the operands it has taken.
        if node.op in ARITHMETIC and not exact.is_constant:
            return self._clamped(
                node, self.requantizings.nearest(exact, self._precision(node, grid)), grid
            )
        return self._clamped(node, self._requantized(exact), grid)

    def extreme(self, node: Node, grid: Grid) -> Values:
        """The larger or smaller of two operands, which TOSA first brings to the finer of their scales."""
        finer = min(self.own_codes(operand)[1].scale for operand in node.args.values())
        steps = (self.real(operand).affine(1 / finer) for operand in node.args.values())
        picked = getattr(np, node.op)(*map(self._requantized, steps))
        if (distance := (1 + finer / grid.scale) / 2) > 1 + MARGIN:
            self.flaws[node] = f"it rounds twice, and may be {distance:.1f} steps off"
        exact = Linear.of(picked).affine(finer / grid.scale, grid.zero_point)
        return self._clamped(node, self._requantized(exact), grid)

    def _requantized(self, exact: Linear) -> Values:
        if exact.is_constant:
            return np.floor(exact.value + 0.5).astype(np.int64)
        is_whole = exact.is_whole(PRECISION, MARGIN)
        return exact.whole() if is_whole else self.requantizings.nearest(exact, PRECISION)

    def _precision(self, node: Node, grid: Grid) -> float:
        is_fused = not all(leaf.is_identity for leaf in self.leaves.values())
        is_long = grid.dtype == "int16" and (node.op in LONG_SUMS or is_fused)
        return LONG_SUM_PRECISION if is_long else PRECISION

    def _clamped(self, node: Node, values: Values, grid: Grid) -> Values:
        if isinstance(values, Fingerprints) and values.is_wide:
            self.unclamped[node] = values.kind.item()
        return np.clip(values, *clamp_of(grid))

    def _own_grid(self, argument: Ref) -> Grid | None:
        node = self.node(argument)
        while only_moves(node):
            node = self.graph.operand(node)
        return grid_of(node) if node.op == "dequantize" else None

    def _dequantized(self, node: Node) -> Linear:
        steps = self.leaves.get(node.inputs[0]) or Linear.of(self.integers(Ref(node.inputs[0])))
        if grid := grid_of(node):
            return _on_scale(steps, grid)
        if "per_channel." not in node.target or node.name not in constants(self.graph):
            raise Declined("its scales are not constant")
        scales, zero_points, axis = list(node.args.values())[1:4]
        shape = (-1, *[1] * (-1 - axis if axis < 0 else len(dims(node)) - 1 - axis))
        gains, zeros = (self.real(own or 0).value.reshape(shape) for own in (scales, zero_points))
        return steps.affine(gains, -zeros * gains)


def _on_scale(steps: Linear, grid: Grid) -> Linear:
    return steps.affine(grid.scale, -grid.zero_point * grid.scale)


class OnGrid:
    """The operands of a selection whose result is quantized to this grid."""

    def __init__(self, region: Region, grid: Grid) -> None:
        self.region, self.grid, self.dtype = region, grid, np.dtype(grid.dtype).str[1:]
        self.integers, self.node = region.integers, region.node

    def codes(self, argument: Any) -> Values:
        region = self.region
        if not isinstance(argument, Ref):
            return self._quantized(np.asarray(argument))
        node = region.node(argument)
        if node.name in constants(region.graph):
            return self._quantized(region.constant(node))
        if node.op in CASTS and region.graph.operand(node).dtype == node.dtype:
            return self.codes(node.args["self"])
        if node.op in ("maximum", "minimum"):
            return shaped(region.extreme(node, self.grid), node)
        if node.op in SELECTIONS:
            return shaped(SELECTIONS[node.op](self, node), node)
        return shaped(region.rounded(node, self.grid), node)

    def rows(self, argument: Any) -> Values:
        """As `codes`, but an embedding that is on this grid already stays in its own type."""
        node = self.region.node(argument)
        if node.name in constants(self.region.graph) and input_grid(node) == self.grid:
            stored = self.region.constant(self.region.graph.operand(node))
            if self.grid.lowest <= stored.min() <= stored.max() <= self.grid.highest:
                return stored
        return self.codes(argument)

    def _quantized(self, values: Array) -> Array:
        codes: Array = self.grid.quantize(np.atleast_1d(values)).astype(np.int64)
        return codes.reshape(values.shape)
