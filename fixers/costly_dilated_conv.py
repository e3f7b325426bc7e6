"""Bring the pixels that a dilated kernel reads next to each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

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
from graphlint.target import LARGEST_NATIVE_DILATION
from graphlint.tosa import convolutions, ops

Regrouping = Callable[[Editor, Node, Sequence[Node]], Node]
_SWAP_PHASES = (0, 2, 1, 3)


@fixer("costly-dilated-conv", phase=Phase.OPERATORS)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    offer(editor, faults, context, [_half_filled, _by_phases])


@form("conv2d", "depthwise_conv2d")
def _half_filled(mirror: Mirror, node: Node) -> Editor:
    """Fill the kernel's gaps with zeros. With an even dilation, every second gap can stay."""
    weight = ops.array(node.args["weight"])
    dilation = tuple(1 if step % 2 else 2 for step in node.args["dilation"])
    gaps = [old // new for old, new in zip(node.args["dilation"], dilation)]
    extent = [(size - 1) * gap + 1 for size, gap in zip(convolutions.kernel_size(node), gaps)]
    outer = weight.shape[: node.op == "conv2d"]
    shape = (*outer, *extent, *weight.shape[len(outer) + 2 :])
    filled = np.full(shape, convolutions.weight_zero(node), weight.dtype)
    filled[(*map(slice, outer), *(slice(None, None, gap) for gap in gaps))] = weight
    editor = Editor(mirror)
    editor.replace(node, editor.copy(node, weight=ops.constant(filled), dilation=dilation))
    return editor


class _Blocks(NamedTuple):
    """An axis cut into blocks, each with one pixel of every phase."""

    #: The pixels to add before and after the axis, so that its blocks are whole.
    border: tuple[int, int]
    #: The convolution's padding, in blocks.
    pad: tuple[int, int]
    read: int
    written: int


def _blocks(mirror: Mirror, node: Node, axis: int, phases: int) -> _Blocks:
    size, before = ops.dims(mirror.operand(node))[axis], node.args["pad"][2 * axis - 2]
    reach = (convolutions.kernel_size(node)[axis - 1] - 1) * node.args["dilation"][axis - 1]
    written = -(-ops.dims(node)[axis] // phases)
    spanned = written + reach // phases - before // phases
    lead = before % phases
    read = min(-(-(lead + size) // phases), spanned)
    if read < 1 or before > reach:
        raise Declined("the padding is wider than the kernel")
    return _Blocks(
        (lead, read * phases - lead - size), (before // phases, spanned - read), read, written
    )


def _wrapped_line(editor: Editor, node: Node, chain: Sequence[Node]) -> Node:
    """Wrap a line at the dilation, so that each phase is a column."""
    value, phases = editor.mirror.operand(node), node.args["dilation"][1]
    count, height, _, channels = ops.dims(value)
    if height > 1 or any(node.args["pad"][:2]):
        raise Declined("the input is not one line")
    line, depth = _blocks(editor.mirror, node, 2, phases), ops.dims(node)[3]
    value = convolutions.bordered(editor, value, (0, 0, *line.border), node)
    value = build.reshape(editor, value, (count, line.read, phases, channels))
    first = int(node.op == "conv2d")
    upright = ops.constant(ops.array(node.args["weight"]).swapaxes(first, first + 1))
    changes = {"weight": upright, "dilation": (1, 1), "pad": (*line.pad, 0, 0)}
    sums = editor.copy(node, [value], (count, line.written, phases, depth), **changes)
    result = convolutions.finish(editor, sums, chain)
    return build.reshape(editor, result, (count, 1, line.written * phases, depth))


def _wide_image(editor: Editor, node: Node, chain: Sequence[Node], sliced: bool) -> Node:
    """Lay the rows of a block side by side, with enough zero points between them to be the padding.

    The phases of the columns go beside those too, or are `sliced` off for a convolution each.
    """
    mirror = editor.mirror
    value, depth = mirror.operand(node), ops.dims(node)[3]
    count, height, _, channels = ops.dims(value)
    if height == 1:
        raise Declined("the input is one line")
    down, step = node.args["dilation"]
    across = step if step > LARGEST_NATIVE_DILATION else 1
    rows, columns = _blocks(mirror, node, 1, down), _blocks(mirror, node, 2, across)
    width = max(columns.read + max(columns.pad), columns.written)
    gap = (width - columns.read) * across
    border = *rows.border, columns.border[0], columns.border[1] + gap
    value = convolutions.bordered(editor, value, border, node)
    reach = (convolutions.kernel_size(node)[1] - 1) * step // across
    pad = *rows.pad, columns.pad[0], reach - columns.pad[0]

    def convolved(image: Node) -> Node:
        shape = count, rows.written, ops.dims(image)[2], depth
        sums = editor.copy(node, [image], shape, dilation=(1, step // across), pad=pad)
        return convolutions.finish(editor, sums, chain)

    shape = count, rows.written * down, width * across, depth
    if sliced:
        value = build.reshape(editor, value, (count, rows.read, down * width, across * channels))
        parts = [ops.narrow(editor, value, 3, i * channels, channels) for i in range(across)]
        return build.reshape(editor, ops.concat(editor, list(map(convolved, parts)), 3), shape)
    apart = Shuffle.of((count * rows.read * down, width, across, channels), _SWAP_PHASES)
    value = build.move(editor, value, [apart], (count, rows.read, down * across * width, channels))
    together = Shuffle.of((count * rows.written * down, across, width, depth), _SWAP_PHASES)
    return build.move(editor, convolved(value), [together], shape)


_REGROUPINGS = _wrapped_line, partial(_wide_image, sliced=True), partial(_wide_image, sliced=False)


@form("conv2d", "depthwise_conv2d", regrouped=_REGROUPINGS)
def _by_phases(mirror: Mirror, node: Node, regrouped: Regrouping) -> Editor:
    """With dilation d, pixels d apart form a phase, which the kernel reads without gaps."""
    if node.args["stride"] != (1, 1):
        raise Declined("the convolution has a stride too")
    editor, chain = Editor(mirror), convolutions.epilogue(mirror, node)
    result = regrouped(editor, node, chain)
    editor.replace(chain[-1], convolutions.cropped(editor, result, (0, 0), node))
    return editor
