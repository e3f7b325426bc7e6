"""Fold a convolution's stride into its channels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from graphlint import build
from graphlint.analysis.moves import route_of
from graphlint.analysis.shuffle import Shuffle
from graphlint.editor import Editor
from graphlint.errors import Declined
from graphlint.mirror import Mirror, Node
from graphlint.npu import ops
from graphlint.npu.search import attempts, improve
from graphlint.rules import Context, Fault, fixer

#: Where a block's row, column and channel go among the new channels.
_CHANNEL_ORDERS = ((0, 1, 2), (2, 0, 1), (0, 2, 1))


@fixer("costly-strided-conv", order=70)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    names = [node.name for fault in faults for node in fault.plan]

    def places(mirror: Mirror) -> Iterator[Iterable[Editor]]:
        for node in (mirror[name] for name in names if name in mirror.by_name):
            rows, columns = node.args["stride"]
            # Another channel order can only pay if it shortens a move that is there already.
            orders = _CHANNEL_ORDERS[: 3 if route_of(mirror, mirror.operand(node)).shuffles else 1]
            blocks = dict.fromkeys([(rows, columns), (1, columns)])
            forms = [(block, order) for block in blocks for order in orders if block != (1, 1)]
            yield attempts(partial(_folded, mirror, node), forms)

    improve(editor, context, places)


def _folded(mirror: Mirror, node: Node, form: tuple[tuple[int, int], tuple[int, ...]]) -> Editor:
    """Make each block of pixels one pixel. Padding holds zero points, so it adds nothing to a sum."""
    block, order = form
    editor, value = Editor(mirror), mirror.operand(node)
    weight, zero = ops.array(node.args["weight"]), ops.array(node.args["weight_zp"]).item()
    if node.args["dilation"] != (1, 1):
        raise Declined("the convolution is dilated")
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
        value = _resized(editor, value, axis, blocks * size, node)
        padding += [blocks_before, spanned - blocks_before - blocks]
    split, moved, shape = _regrouping(ops.dims(value), block, order)
    value = build.move(editor, value, [Shuffle.of(split, moved)], shape)
    split, moved, shape = _regrouping(weight.shape, block, order)
    weight = weight.reshape(split).transpose(moved).reshape(shape)
    changes = {"weight": ops.constant(weight), "stride": stride, "pad": tuple(padding)}
    editor.replace(node, editor.copy(node, [value], None, **changes))
    return editor


def _resized(editor: Editor, value: Node, axis: int, size: int, convolution: Node) -> Node:
    missing = size - ops.dims(value)[axis]
    if missing <= 0:
        return ops.narrow(editor, value, axis, 0, size)
    return ops.pad(
        editor, value, ops.with_size([0] * 8, 2 * axis + 1, missing), convolution.args["input_zp"]
    )


def _regrouping(
    shape: Sequence[int], block: tuple[int, int], order: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """For an NHWC image or an OHWI kernel: its split view, that view's new order, the new shape."""
    count, height, width, depth = shape
    rows, columns = block
    split = count, height // rows, rows, width // columns, columns, depth
    moved = 0, 1, 3, *((2, 4, 5)[axis] for axis in order)
    return split, moved, (count, height // rows, width // columns, rows * columns * depth)
