"""Fold a convolution's stride into its channels, or take it in two steps."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from graphlint.analysis.moves import route_of
from graphlint.analysis.shuffle import Shuffle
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
from graphlint.target import LARGEST_NATIVE_STRIDE
from graphlint.tosa import convolutions, ops

#: Where a block's row, column and channel go among the new channels.
_CHANNEL_ORDERS = ((0, 1, 2), (2, 0, 1), (0, 2, 1))


@fixer("costly-strided-conv", phase=Phase.OPERATORS)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    offer(editor, faults, context, [_folded, _thinned])


@form("conv2d", "depthwise_conv2d", both_axes=(True, False), order=_CHANNEL_ORDERS)
def _folded(mirror: Mirror, node: Node, both_axes: bool, order: tuple[int, ...]) -> Editor:
    """Make each block of pixels one pixel. Padding holds zero points, so it adds nothing to a sum."""
    editor, value = Editor(mirror), mirror.operand(node)
    block = node.args["stride"][0] if both_axes else 1, node.args["stride"][1]
    if node.args["dilation"] != (1, 1) or block == (1, 1):
        raise Declined("there is no plain stride to fold")
    # Another channel order can only pay if it shortens a move that is there already.
    if order != _CHANNEL_ORDERS[0] and not route_of(mirror, value).shuffles:
        raise Declined("no move comes before the convolution")
    weight, zero = convolutions.dense_weight(node), convolutions.weight_zero(node)
    stride = tuple(step // size for step, size in zip(node.args["stride"], block))
    padding: list[int] = []
    for axis, size in enumerate(block, start=1):
        before = node.args["pad"][2 * axis - 2]
        lead = -before % size
        widths = [
            (lead, -(lead + weight.shape[axis]) % size) if a == axis else (0, 0) for a in range(4)
        ]
        weight = np.pad(weight, widths, constant_values=zero)
        blocks_before = (before + lead) // size
        spanned = (ops.dims(node)[axis] - 1) * stride[axis - 1] + weight.shape[axis] // size
        blocks = min(-(-ops.dims(value)[axis] // size), spanned - blocks_before)
        if blocks < 1:
            raise Declined("the convolution reads only padding")
        missing = blocks * size - ops.dims(value)[axis]
        border = ops.with_size([0] * 4, 2 * axis - 1, missing)
        value = convolutions.bordered(editor, value, border, node)
        padding += [blocks_before, spanned - blocks_before - blocks]
    split, moved, shape = _regrouping(ops.dims(value), block, order)
    value = build.move(editor, value, [Shuffle.of(split, moved)], shape)
    split, moved, shape = _regrouping(weight.shape, block, order)
    weight = weight.reshape(split).transpose(moved).reshape(shape)
    folded = convolutions.plain_copy(editor, node, value, weight, stride=stride, pad=tuple(padding))
    editor.replace(node, folded)
    return editor


def _regrouping(
    shape: Sequence[int], block: tuple[int, int], order: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """For an NHWC image or an OHWI kernel: its split view, that view's new order, the new shape."""
    count, height, width, depth = shape
    rows, columns = block
    split = count, height // rows, rows, width // columns, columns, depth
    moved = 0, 1, 3, *((2, 4, 5)[axis] for axis in order)
    return split, moved, (count, height // rows, width // columns, rows * columns * depth)


@form("conv2d", "depthwise_conv2d")
def _thinned(mirror: Mirror, node: Node) -> Editor:
    """Take small strides, and let a one-pixel pool drop the results in between."""
    editor, chain = Editor(mirror), convolutions.epilogue(mirror, node)
    first, *later = zip_longest(*map(_small_factors, node.args["stride"]), fillvalue=1)
    if len(later) != 1:
        raise Declined("too many results would be dropped")
    count, *extent, depth = ops.dims(node)
    larger = [(size - 1) * step + 1 for size, step in zip(extent, later[0])]
    result = convolutions.finish(
        editor, editor.copy(node, None, (count, *larger, depth), stride=first), chain
    )
    kept = ops.operator(
        editor, "MAX_POOL2D", [result], ops.dims(node), kernel=(1, 1), stride=later[0],
        pad=(0, 0, 0, 0), nan_mode=ops.PROPAGATE_NAN,
    )  # fmt: skip
    editor.replace(chain[-1], kept)
    return editor


def _small_factors(stride: int) -> list[int]:
    if stride <= LARGEST_NATIVE_STRIDE:
        return [stride]
    for factor in range(LARGEST_NATIVE_STRIDE, 1, -1):
        if stride % factor == 0:
            return [factor, *_small_factors(stride // factor)]
    raise Declined(f"the stride has the factor {stride}")
