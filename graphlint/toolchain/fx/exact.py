"""Running a few quantized operators in float64, with each rounding that a correct program might use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import fx

from ...analysis.quantization import grid_of, input_grid, output_grid
from ...compat.internals import schema_of, tree_map_only
from ...ir.grid import Grid
from ...ir.mirror import Mirror, Node
from ...ir.operators import ELEMENTWISE
from ...tosa.ops import Array
from ...tosa.wide_tables import FRACTION
from .execution import as_array, stored_values


@dataclass(frozen=True)
class Reading:
    """One way in which a right program may compute the operators."""

    #: If not, a result is NaN where it depends on a value that a quantize would have saturated.
    rounds: bool = True
    #: If set, a function of an int16 is a line between each two points of a table. They are rounded with this nudge.
    tabled: float = 0
    #: Each quantized operand is off by this share, and each of its elements by these steps, to either side.
    share: float = 0
    steps: float = 0


def is_pointwise(node: Node) -> bool:
    tags = getattr(node.origin.target, "tags", ())
    return node.op.rstrip("_") in ELEMENTWISE or torch.Tag.pointwise in tags


class Exact:
    """What computes `node` from the `leaves`, and from constants."""

    def __init__(self, graph: Mirror, node: Node, leaves: Sequence[Node]) -> None:
        self.graph, self.node, self.leaves = graph, node, leaves
        self._constants, self._random = stored_values(graph), torch.Generator().manual_seed(0)
        # A constant that is computed and then rounded may be rounded in another way too.
        rounded = (
            n.inputs[0] for n in graph.nodes if n.op == "quantize" and graph.operand(n).inputs
        )
        self._varying = {*rounded, *(leaf.name for leaf in leaves)}

    def result(self, operands: Sequence[Array], reading: Reading = Reading()) -> Array | None:
        """That of a quantize is in steps, and not rounded. None if torch refuses the operands."""
        values = {
            leaf.name: torch.from_numpy(
                np.array(own, None if own.dtype.kind == "f" else leaf.dtype)
            )
            for leaf, own in zip(self.leaves, operands)
        }

        def value(own: fx.Node) -> Any:
            if own.name not in values and own.name not in self._constants:
                args, kwargs = _widened(fx.map_arg((own.args, own.kwargs), value))
                if self._varying.isdisjoint(source.name for source in own.all_input_nodes):
                    self._constants[own.name] = _computed(self.graph[own.name], args, kwargs)
                else:
                    self._varying.add(own.name)
                    values[own.name] = self._read(self.graph[own.name], args, kwargs, reading)
            return values[own.name] if own.name in values else self._constants[own.name]

        try:
            with torch.no_grad():
                return np.asarray(as_array(value(self.node.origin)), float)
        except (RuntimeError, IndexError):
            return None

    def _read(self, node: Node, args: Any, kwargs: Any, reading: Reading) -> Any:
        grid = grid_of(node)
        if grid and node.op == "dequantize":
            steps = args[0].double() - grid.zero_point
            steps += reading.steps * self._signs(steps.shape) if reading.steps else 0
            return steps * grid.scale * (1 + reading.share * self._signs(()))
        if grid and node is self.node:
            return _in_steps(args[0], grid).clamp(grid.lowest, grid.highest)
        if grid and all(grid_of(user) for user in self.graph.users(node)):
            return _between(_in_steps(args[0], grid), grid, reading)
        if reading.tabled and len(node.inputs) == 1 and is_pointwise(node):
            before, after = input_grid(self.graph.operand(node)), output_grid(self.graph, node)
            if before and after and before.dtype == "int16" and torch.is_tensor(args[0]):
                return _as_table(node, args, kwargs, before, after, reading.tabled)
        return _computed(node, args, kwargs)

    def _signs(self, shape: Sequence[int]) -> Any:
        return 2 * torch.randint(2, tuple(shape), generator=self._random, dtype=torch.float64) - 1


def _widened(arguments: Any) -> Any:
    return tree_map_only(
        torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, arguments
    )


def _computed(node: Node, args: Any, kwargs: Any) -> Any:
    if node.op == "quantize":
        args = args[0].float(), *args[1:]
    if node.op == "dequantize" and "out_dtype" in str(schema_of(node.origin.target)):
        kwargs = {**kwargs, "out_dtype": torch.float64}
    return node.origin.target(*args, **kwargs)


def _in_steps(values: Any, grid: Grid) -> Any:
    return values / grid.scale + grid.zero_point


def _between(steps: Any, grid: Grid, reading: Reading) -> Any:
    """A fused operator may leave out a quantize. A narrow grid may stand for an activation, and stays."""
    clamped = steps.clamp(grid.lowest, grid.highest)
    if reading.rounds:
        return clamped.round()
    is_whole_type = grid.highest - grid.lowest + 2 >= 256 ** np.dtype(grid.dtype).itemsize
    return clamped.where((steps - clamped).abs() < 0.5, torch.nan) if is_whole_type else clamped


def _as_table(node: Node, args: Any, kwargs: Any, before: Grid, after: Grid, nudge: float) -> Any:
    spacing = before.scale * 2**FRACTION
    place = args[0] / spacing

    def entry(point: Any) -> Any:
        # The first and the last point lie just beyond the grid, and may stand for its ends.
        operand = (point * spacing).clamp(before.low, before.high) if nudge < 0 else point * spacing
        result = node.origin.target(operand, *args[1:], **kwargs).clamp(after.low, after.high)
        return (result / after.scale + nudge).round() * after.scale

    return torch.lerp(entry(place.floor()), entry(place.floor() + 1), place - place.floor())
