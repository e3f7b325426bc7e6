"""Building ATen operators in place of one, in a float graph or with Q/DQ in a quantized one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ..analysis.aliasing import volatile
from ..analysis.islands import fuses
from ..analysis.quantization import grid_of, input_grid, output_grid
from ..errors import Declined
from ..ir.grid import Grid
from ..ir.mirror import Mirror, Node
from ..ir.operators import may_alias
from ..rewrite import build
from ..rewrite.editor import Editor
from ..rules.support import Values
from ..tosa.ops import Array, constant, dims, with_size

_PER_CHANNEL = "quantized_decomposed.dequantize_per_channel.default"
_MAX_PIECES = 64


def result_of(graph: Mirror, node: Node) -> Node | None:
    """The operator's one tensor. A max pool's indices must go unread."""
    if node.shape is not None:
        return node
    read = [u for u in graph.users(node) if graph.users(u) or u.name in graph.returned]
    return read[0] if len(read) == 1 and read[0].args.get("arg1") == 0 else None


def grids_around(graph: Mirror, node: Node) -> tuple[Grid | None, Grid | None]:
    """The grid of an operator's first operand, and of its result after any fused activation."""
    return input_grid(graph.operand(node)), output_grid(graph, _activated(graph, node))


def _activated(graph: Mirror, node: Node) -> Node:
    last = result_of(graph, node) or node
    while len(users := graph.users(last)) == 1 and fuses(users[0]):
        last = users[0]
    return last


class Sketch:
    """Moves and pools keep their operand's grid. Convolutions and linear layers get the result's.

    A weight is a complex array: its values, and as the imaginary part each one's scale, if it has
    one. Whatever rearranges the values then takes the scales along.
    """

    def __init__(self, graph: Mirror, node: Node, support: Values) -> None:
        self.editor, self.node, self.support = Editor(graph), node, support
        self.x, self.result = graph.operand(node), result_of(graph, node) or node
        self.before, self.after = grids_around(graph, node)
        self.grids: dict[str, Grid | None] = {}

    def argument(self, key: str, default: Any = None) -> Any:
        value = self.node.args.get(key)
        return default if value is None or value == () else value

    def per_axis(self, key: str, default: Any, count: int) -> tuple[int, ...]:
        return tuple(map(int, np.broadcast_to(self.argument(key, default), count)))

    def weight(self, key: str) -> Array:
        node = self.editor.mirror[self.node.args[key].name]
        values = self.support.constant(self.editor.mirror, node)
        if node.op != "dequantize":
            return values.astype(complex)
        if grid := grid_of(node):
            return values + 1j * grid.scale
        if node.args["axis"] != ("transpose" in self.node.op):
            raise Declined("the weights have scales along another axis than the output's")
        scales = self.support.constant(self.editor.mirror, self.editor.mirror[node.inputs[1]])
        return values + 1j * scales.reshape(with_size([1] * values.ndim, node.args["axis"], -1))

    def bias(self) -> Array | None:
        given = self.node.args.get("bias")
        return given and self.support.constant(self.editor.mirror, self.editor.mirror[given.name])

    def stored(self, values: Any, dtype: str = "float32") -> Node:
        value = constant(values, dtype)
        return self.editor.add("const", "const", {"value": value}, value.shape, self.result, dtype)

    def call(
        self, name: str, shape: Sequence[int], grid: Grid | None = None, /, **args: Any
    ) -> Node:
        def read(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(read, value))
            if not isinstance(value, Node):
                return value
            if own := self.grids.get(value.name):
                return build.rounded(self.editor, value, own)
            is_shared = value.op == "dequantize" and value.name not in self.editor.added
            return self.editor.copy(value) if is_shared else value

        first = next(iter(args.values()))
        first = first[0] if isinstance(first, list) else first
        given = {key: read(value) for key, value in args.items()}
        made = build.call(self.editor, f"aten.{name}", given, tuple(map(int, shape)), self.result)
        self.grids[made.name] = grid or self.grids.get(first.name, self.before)
        return made

    def finish(self, result: Node) -> Editor:
        result = self.reshape(result, dims(self.result))
        if result is self.x:
            raise Declined("the operator does nothing")
        editor, graph, grid = self.editor, self.editor.mirror, self.grids[result.name]
        if self.result.name in volatile(graph) and not self._has_its_own_memory(result):
            raise Declined("its result is overwritten, and would be a view of another tensor")
        if grid:
            build.round_for_readers(editor, self.result, grid, instead=result)
        if not grid or not self.after:
            editor.replace(self.result, result)
            return editor
        # The new value is rounded already, so it equals the old one only once that is quantized.
        for reader in graph.users(self.result):
            editor.reroute(reader, self.result, result)
        for quantize in graph.users(_activated(graph, self.node)):
            if quantize.op == "quantize":
                editor.replace(quantize, editor.copy(editor[quantize.name]))
        return editor

    def _has_its_own_memory(self, value: Node) -> bool:
        while value.name in self.editor.added and may_alias(value) and value.op != "expand":
            value = self.editor[value.inputs[0]]
        return value.name in self.editor.added and bool(value.inputs) and not may_alias(value)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        known = -math.prod(shape)
        sizes = tuple(int(math.prod(dims(x)) // known if size == -1 else size) for size in shape)
        return x if sizes == x.shape else self.call("reshape.default", sizes, self=x, shape=sizes)

    def permute(self, x: Node, view: Sequence[int], order: Sequence[int]) -> Node:
        x = self.reshape(x, view)
        shape = [dims(x)[axis] for axis in order]
        moving = [axis for axis in order if dims(x)[axis] > 1]
        if moving == sorted(moving):
            return self.reshape(x, shape)
        return self.call("permute.default", shape, self=x, dims=tuple(order))

    def narrow(self, x: Node, axis: int, start: int, length: int) -> Node:
        if length == dims(x)[axis]:
            return x
        bounds = {"dim": axis, "start": int(start), "end": int(start + length)}
        return self.call("slice.Tensor", with_size(dims(x), axis, length), self=x, **bounds)

    def cat(self, parts: Sequence[Node], axis: int) -> Node:
        shape = with_size(dims(parts[0]), axis, sum(dims(part)[axis] for part in parts))
        return (
            self.call("cat.default", shape, tensors=list(parts), dim=axis)
            if parts[1:]
            else parts[0]
        )

    def window(self, x: Node, axis: int, start: int, length: int) -> Node:
        """A part of an axis, with zeros where it reaches beyond either end."""
        before, after = max(-start, 0), max(start + length - dims(x)[axis], 0)
        if before + after >= length:
            raise Declined("a window holds only padding")
        x = self.narrow(x, axis, max(start, 0), length - before - after)
        if not before + after:
            return x
        amounts = (0, 0) * (len(dims(x)) - 1 - axis) + (int(before), int(after))
        return self.call("pad.default", with_size(dims(x), axis, length), self=x, pad=amounts)

    def along(self, x: Node, axis: int, change: Callable[[Node], Node]) -> Node:
        """Change an axis as the middle one of three."""
        shape = dims(x)
        line = change(self.reshape(x, (math.prod(shape[:axis]), shape[axis], -1)))
        return self.reshape(line, with_size(shape, axis, -1))

    def take(self, x: Node, axis: int, indices: Any) -> Node:
        """Fixed positions along an axis: as one slice, a stride, a repetition, or joined slices."""
        picks = np.asarray(indices)
        count, steps, copies = len(picks), set(np.diff(picks)), int((picks == picks[0]).sum())
        if len(steps) == 1 and (step := int(steps.pop())) > 1:

            def thinned(line: Node) -> Node:
                blocks = self.window(line, 1, picks[0], count * step)
                return self.narrow(self.reshape(blocks, (dims(line)[0], count, step, -1)), 2, 0, 1)

            return self.along(x, axis, thinned)
        if copies > 1 and np.array_equal(picks, np.arange(dims(x)[axis]).repeat(copies)):
            return self.along(x, axis, lambda line: self.cat([line] * copies, 2))
        runs = [[p for _, p in run] for _, run in groupby(enumerate(picks), lambda e: e[1] - e[0])]
        if len(runs) > _MAX_PIECES:
            raise Declined("the positions are too many slices")
        return self.cat([self.narrow(x, axis, run[0], len(run)) for run in runs], axis)

    def conv2d(
        self, x: Node, weight: Array, bias: Array | None, stride: Sequence[int] = (1, 1),
        padding: Sequence[int] = (0, 0), groups: int = 1,
    ) -> Node:  # fmt: skip
        count, _, *size = dims(x)
        size = [
            (n + 2 * p - k) // s + 1 for n, p, k, s in zip(size, padding, weight.shape[2:], stride)
        ]
        return self.call(
            "conv2d.default", (count, len(weight), *size), self._result_grid(), input=x,
            **self._parameters(x, weight, bias), stride=tuple(stride), padding=tuple(padding),
            dilation=(1, 1), groups=groups,
        )  # fmt: skip

    def linear(self, x: Node, matrix: Array, is_last: bool) -> Node:
        """A matrix that only picks elements is exact in integers."""
        only_picks = np.isin(matrix, (0, 1)).all()
        grid = self._result_grid() if is_last and not only_picks else None
        parameters = self._parameters(x, matrix + 1j * only_picks, None)
        return self.call(
            "linear.default", (*dims(x)[:-1], len(matrix)), grid, input=x, **parameters
        )

    def with_parameters(self, weight: Array, bias: Array | None) -> Editor:
        """The same layer on the same operand."""
        node, args = self.node, {**self.node.args, **self._parameters(self.x, weight, bias)}
        self.editor.replace(node, build.call(self.editor, node.target, args, node.shape, node))
        return self.editor

    def _result_grid(self) -> Grid | None:
        if self.before and not self.after:
            raise Declined("its result has no scale; that needs calibration")
        return self.after if self.before else None

    def _parameters(self, x: Node, weight: Array, bias: Array | None) -> dict[str, Node | None]:
        grid = self.grids.get(x.name, self.before)
        if grid is None:
            return {
                "weight": self.stored(weight.real),
                "bias": None if bias is None else self.stored(bias),
            }
        rows = weight.reshape(len(weight), -1)
        largest = np.abs(rows.real).max(1).clip(1e-12)
        scales = np.where(rows.imag.any(1), rows.imag.max(1), largest / 127).astype(np.float32)
        return {
            "weight": self._dequantized(weight.real, scales, "int8"),
            "bias": None
            if bias is None
            else self._dequantized(bias, scales * np.float32(grid.scale), "int32"),
        }

    def _dequantized(self, values: Array, scales: Array, dtype: str) -> Node:
        limit = int(np.iinfo(dtype).max)
        integers = np.rint(values / scales.reshape(-1, *[1] * (values.ndim - 1))).clip(
            -limit, limit
        )
        args = {
            "input": self.stored(integers, dtype), "scales": self.stored(scales),
            "zero_points": self.stored(np.zeros(len(scales)), "int64"), "axis": 0,
            "quant_min": -limit, "quant_max": limit, "dtype": dtype,
        }  # fmt: skip
        return build.call(self.editor, _PER_CHANNEL, args, values.shape, self.node)
