"""Computing a run of large tensors in parts: attention per head or by query rows, an MLP by rows."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..ir.operators import ELEMENTWISE, TOSA_REDUCTIONS
from ..rewrite import build
from ..rewrite.editor import Editor
from ..tosa import convolutions, ops
from ..tosa.windows import is_wide
from .channels import of_channels

_WINDOWED = "conv2d", "depthwise_conv2d", "max_pool2d", "avg_pool2d"


class Axis(NamedTuple):
    """Where a tensor is cut: along an axis, and there within each of `runs` equal stretches."""

    at: int
    runs: int = 1


#: For each node of a region, how its result is cut.
Cut = Mapping[str, Axis]


def result_axis(mirror: Mirror, reader: Node, value: Node, axis: Axis) -> Axis | None:
    """How a reader's result is cut if one of its operands is cut like this."""
    if reader.op == "reshape":
        return _reshaped(axis, ops.dims(value), ops.dims(reader))
    for candidate in (Axis(at, axis.runs) for at, size in enumerate(ops.dims(reader)) if size > 1):
        with contextlib.suppress(Declined):
            if operand_axes(mirror, reader, candidate)[reader.inputs.index(value.name)] == axis:
                return candidate
    return None


def _reshaped(axis: Axis, old: Sequence[int], new: Sequence[int]) -> Axis | None:
    runs = math.prod(old[: axis.at]) * axis.runs
    for at, size in enumerate(new):
        if runs < size:
            return None if size % runs else Axis(at, runs)
        if runs % size:
            return None
        runs //= size
    return None


def operand_axes(mirror: Mirror, node: Node, axis: Axis) -> list[Axis | None]:
    """How each operand is cut if the result is cut like this. None stands for all of it."""
    shapes, shape = [ops.dims(operand) for operand in mirror.operands(node)], ops.dims(node)
    at, is_depth = axis.at, axis.at == len(shape) - 1
    if len(shapes) != len(node.args.get("operands", ())):
        raise Declined("a parameter is computed")
    if node.op == "reshape":
        if same := _reshaped(axis, shape, shapes[0]):
            return [same]
    elif node.op == "permute":
        return [axis._replace(at=node.args["perms"][at])]
    elif node.op == "matmul":
        return [axis if at != 2 else None, axis if at != 1 else None]
    elif node.op in TOSA_REDUCTIONS:
        return [axis]
    elif node.op == "conv2d" and is_depth:
        return [None]
    elif node.op in _WINDOWED:
        if at == 0 or (node.op.endswith("pool2d") if is_depth else _is_pointwise(node, at)):
            return [axis]
    elif node.op in ("slice", "pad", "cat") and all(s[at] == shape[at] for s in shapes):
        return [axis] * len(shapes)
    elif node.op in ELEMENTWISE:
        return [axis if len(s) == len(shape) and s[at] > 1 else None for s in shapes]
    raise Declined(f"{node.op} cannot be cut there")


def _is_pointwise(node: Node, at: int) -> bool:
    kernel = node.args["kernel"] if "kernel" in node.args else convolutions.kernel_size(node)
    padding = node.args["pad"][2 * at - 2 : 2 * at]
    return kernel[at - 1] == node.args["stride"][at - 1] == 1 and not any(padding)


def finest(mirror: Mirror, cut: Cut) -> int:
    """The most parts that every tensor can be cut into."""
    tensors: list[tuple[Node, Axis | None]] = [(mirror[name], axis) for name, axis in cut.items()]
    for name, axis in cut.items():
        tensors += zip(mirror.operands(mirror[name]), operand_axes(mirror, mirror[name], axis))
    return math.gcd(*(ops.dims(value)[axis.at] // axis.runs for value, axis in tensors if axis))


def in_parts(mirror: Mirror, cut: Cut, parts: int, family: str | None) -> Editor:
    editor, units = Editor(mirror), finest(mirror, cut)
    nodes = sorted((mirror[name] for name in cut), key=lambda node: mirror.position[node.name])
    borders = [Fraction(units * index // parts, units) for index in range(parts + 1)]
    made = [_one_part(editor, nodes, cut, share, family) for share in pairwise(borders)]
    for node in nodes:
        if node.name in mirror.returned or any(u.name not in cut for u in mirror.users(node)):
            views, at = zip(*(_by_runs(editor, m[node.name], cut[node.name]) for m in made))
            editor.replace(node, _shaped(editor, ops.concat(editor, views, at[0]), ops.dims(node)))
    return editor


def _by_runs(editor: Editor, value: Node, axis: Axis) -> tuple[Node, int]:
    """A view in which a part is one stretch of an axis, and that axis."""
    if axis.runs == 1:
        return value, axis.at
    shape = ops.dims(value)
    outer, inner = math.prod(shape[: axis.at]) * axis.runs, math.prod(shape[axis.at + 1 :])
    return build.reshape(editor, value, (1, outer, shape[axis.at] // axis.runs, inner)), 2


def _shaped(editor: Editor, value: Node, shape: tuple[int, ...]) -> Node:
    return value if value.shape == shape else build.reshape(editor, value, shape)


def _kept(node: Node, axis: Axis, share: tuple[Fraction, Fraction]) -> ops.Array:
    """The positions along an axis that a part holds, a row for each run."""
    positions = np.arange(ops.dims(node)[axis.at]).reshape(axis.runs, -1)
    return positions[:, slice(*(int(border * positions.shape[1]) for border in share))]


def _one_part(
    editor: Editor,
    nodes: list[Node],
    cut: Cut,
    share: tuple[Fraction, Fraction],
    family: str | None,
) -> dict[str, Node]:
    mirror = editor.mirror
    made: dict[str, Node] = {}

    def piece(value: Node, axis: Axis | None) -> Node:
        # Vela fuses a widening into its reader only if it has no other.
        if value.name not in made and axis is None and value.op == "rescale" and is_wide(value):
            return editor.copy(value, mirror.operands(value), ops.dims(value))
        if axis is None or value.name in made:
            return made.get(value.name, value)
        kept = _kept(value, axis, share)
        if value.op == "const":
            values = ops.array(value.args["value"]).take(kept.ravel(), axis.at)
            return ops.const_node(editor, ops.constant(values), value)
        taken = ops.narrow(editor, *_by_runs(editor, value, axis), int(kept[0, 0]), kept.shape[1])
        return _shaped(editor, taken, ops.with_size(ops.dims(value), axis.at, kept.size))

    for node in nodes:
        axis = cut[node.name]
        kept = _kept(node, axis, share).ravel()
        shape = ops.with_size(ops.dims(node), axis.at, len(kept))
        operands = list(map(piece, mirror.operands(node), operand_axes(mirror, node, axis)))
        if node.op == "matmul" and family == "u55":
            # Vela miscompiles a MatMul of a slice there.
            operands = [ops.solid_copy(editor, x) if x.op == "slice" else x for x in operands]
        if node.op == "reshape":
            made[node.name] = build.reshape(editor, operands[0], shape)
        elif node.op == "permute":
            made[node.name] = build.permute(editor, operands[0], node.args["perms"])
        else:
            changes: dict[str, Any] = {"size": shape} if node.op == "slice" else {}
            changes |= of_channels(node, kept) if axis.at == len(shape) - 1 else {}
            made[node.name] = editor.copy(node, operands, shape, **changes)
    return made
