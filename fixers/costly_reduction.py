"""Rewrite a reduction as the operations that the NPU does fastest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphlint.analysis.moves import route_of
from graphlint.plugin import (
    Context,
    Declined,
    Editor,
    Fault,
    Mirror,
    Node,
    Phase,
    fixer,
    form,
    offer,
)
from graphlint.rewrite import build
from graphlint.rewrite.relayout import reroot
from graphlint.search.transposes import halves
from graphlint.tosa import ops

_PAIRWISE = {"reduce_max": "MAXIMUM", "reduce_min": "MINIMUM"}
#: The longest kernel side that every Ethos-U takes in one operation.
_MAX_KERNEL = 64


@fixer("costly-reduction", phase=Phase.OPERATORS)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    offer(editor, faults, context, [_extreme, _sum])


def _rewritten(mirror: Mirror, node: Node, way: Callable[[Editor, Node], Node]) -> Editor:
    editor = Editor(mirror)
    result, readers = way(editor, node), mirror.users(node)
    if len(readers) == 1 and readers[0].op == "rescale" and not readers[0].args["per_channel"]:
        # Vela fuses a rescale only if no reshape parts it from its accumulator.
        node, result = readers[0], editor.copy(readers[0], [result], result.shape)
    reroot(editor, node, result, [])
    return editor


def _outer_and_inner(shape: Sequence[int], first: int, last: int) -> tuple[int, int]:
    return math.prod(shape[:first]), math.prod(shape[last + 1 :])


def _by_halving(editor: Editor, node: Node) -> Node:
    """Compare one half with the other until one is left. Halves of an odd length overlap."""
    value, axis = editor.mirror.operand(node), node.args["axis"]
    if value.dtype not in ("int8", "int16"):
        raise Declined("only narrow integers are halved")
    shape = ops.dims(value)
    if len(shape) > 3 and shape[0] > 1 and axis == len(shape) - 1:
        value, axis = build.reshape(editor, value, (1, math.prod(shape[:-2]), *shape[-2:])), 3
    while (length := ops.dims(value)[axis]) > 1:
        half = (length + 1) // 2
        parts = [ops.narrow(editor, value, axis, start, half) for start in (0, length - half)]
        wide = [ops.convert(editor, part, "int32") for part in parts]
        best = ops.operator(
            editor, _PAIRWISE[node.op], wide, ops.dims(wide[0]), nan_mode=ops.PROPAGATE_NAN
        )
        value = ops.convert(editor, best, node.dtype or "")
    return value


def _across_rows(editor: Editor, node: Node) -> Node:
    """Put the reduced axis first, where the NPU's pooling handles sixteen channels at once."""
    value, axis = editor.mirror.operand(node), node.args["axis"]
    shape = ops.dims(value)
    outer, inner = _outer_and_inner(shape, axis, axis)
    moved = build.permute(editor, value, (axis, *(a for a in range(len(shape)) if a != axis)))
    rest = halves(outer * inner)
    moved = build.reshape(editor, moved, (1, shape[axis], *rest))
    return editor.copy(node, [moved], (1, 1, *rest), axis=1)


def _summed(mirror: Mirror, node: Node) -> tuple[Node, list[int]]:
    """The rescale that widens int8 values for a chain of sums, and the axes of those sums."""
    axes, widened = [node.args["axis"]], mirror.operand(node)
    while widened.op == "reduce_sum":
        axes.append(widened.args["axis"])
        widened = mirror.operand(widened)
    if ops.widening_shift(mirror, widened) != 0 or max(axes) - min(axes) + 1 != len(set(axes)):
        raise Declined("the sum is not over neighbouring axes of int8 values")
    return widened, axes


def _add_up(editor: Editor, image: Node, kernel: Sequence[int], widened: Node) -> Node:
    """A sum of widened int8 values is a depthwise convolution with a kernel of ones."""
    ones = np.ones((*kernel, ops.dims(image)[3], 1), np.int8)
    return ops.convolve(editor, image, ones, depthwise=True, input_zp=widened.args["input_zp"])


def _over_the_image(editor: Editor, node: Node) -> Node:
    """An image needs no reshape, which would cost a copy where it has other readers."""
    widened, axes = _summed(editor.mirror, node)
    image = editor.mirror.operand(widened)
    shape = ops.dims(image)
    if len(shape) != 4 or not {1, 2} >= set(axes):
        raise Declined("the sum is not over rows or columns")
    return _add_up(editor, image, [shape[axis] if axis in axes else 1 for axis in (1, 2)], widened)


def _by_convolution(editor: Editor, node: Node) -> Node:
    mirror = editor.mirror
    widened, axes = _summed(mirror, node)
    value = mirror.operand(widened)
    shape = ops.dims(value)
    outer, inner = _outer_and_inner(shape, min(axes), max(axes))
    kernel = halves(math.prod(shape) // (outer * inner))
    if max(kernel) > _MAX_KERNEL:
        raise Declined("the sum is too long for one kernel")
    if inner == 1 and route_of(mirror, value).shuffles:
        # The summed axes were moved last, and moving them back undoes that.
        order = (*range(min(axes), len(shape)), *range(min(axes)))
        value, outer, inner = build.permute(editor, value, order), 1, outer
    image = build.reshape(editor, value, (1, outer * kernel[0], kernel[1], inner))
    if outer > 1:
        kernel = 1, math.prod(kernel)
        image = build.reshape(editor, value, (1, outer, kernel[1], inner))
    return _add_up(editor, image, kernel, widened)


@form(*_PAIRWISE, way=(_by_halving, _across_rows))
def _extreme(mirror: Mirror, node: Node, way: Callable[[Editor, Node], Node]) -> Editor:
    return _rewritten(mirror, node, way)


@form("reduce_sum", way=(_by_convolution, _over_the_image))
def _sum(mirror: Mirror, node: Node, way: Callable[[Editor, Node], Node]) -> Editor:
    return _rewritten(mirror, node, way)
