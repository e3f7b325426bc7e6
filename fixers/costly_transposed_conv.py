"""Compute a transposed convolution block by block, with a plain one for each row of a block."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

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
from graphlint.tosa import convolutions, ops


@fixer("costly-transposed-conv", phase=Phase.OPERATORS)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    offer(editor, faults, context, [_by_blocks])


@form("transpose_conv2d", tight=(True, False))
def _by_blocks(mirror: Mirror, node: Node, tight: bool) -> Editor:
    """Blocks that start with the kernel need the fewest taps (`tight`), but their result a crop."""
    editor, chain = Editor(mirror), convolutions.epilogue(mirror, node)
    value, weight = mirror.operand(node), ops.array(node.args["weight"])
    stride, shifts = node.args["stride"], node.args["out_pad"][::2]
    offsets = [-shift % step if tight else 0 for shift, step in zip(shifts, stride)]
    blocks, pad, taps = [], [], []
    for axis, step in enumerate(stride, start=1):
        # Input pixel i puts tap k at i * step + shift + k, counted from the first block's start.
        shift = shifts[axis - 1] + offsets[axis - 1]
        nearest, farthest = shift // step, (shift + weight.shape[axis] - 1) // step
        taps.append(farthest - nearest + 1)
        around = shift % step, taps[-1] * step - shift % step - weight.shape[axis]
        widths = [around if other == axis else (0, 0) for other in range(4)]
        weight = np.pad(weight, widths, constant_values=convolutions.weight_zero(node))
        blocks.append(-(-(ops.dims(node)[axis] + offsets[axis - 1]) // step))
        pad += [farthest, blocks[-1] - nearest - ops.dims(value)[axis]]
    if min(pad) < 0:
        raise Declined("the result leaves out whole blocks")

    count, (depth, *_, channels) = ops.dims(value)[0], weight.shape
    split = weight.reshape(depth, taps[0], stride[0], taps[1], stride[1], channels)
    kernels = split[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5)
    bias = ops.tiled(node.args["bias"], stride[1], depth)

    def row(kernel: ops.Array) -> Node:
        sums = convolutions.plain_copy(
            editor, node, value, kernel.reshape(-1, *taps, channels),
            (count, *blocks, stride[1] * depth), bias=bias, pad=tuple(pad), stride=(1, 1),
            dilation=(1, 1),
        )  # fmt: skip
        return convolutions.finish(editor, sums, chain, stride[1])

    # Side by side, the rows of the blocks lie in memory as the result does.
    rows = ops.concat(editor, list(map(row, kernels)), 2)
    shape = count, blocks[0] * stride[0], blocks[1] * stride[1], depth
    whole = build.reshape(editor, rows, shape)
    editor.replace(chain[-1], convolutions.cropped(editor, whole, offsets, node))
    return editor
