"""Give a depthwise convolution one kernel for each channel, or make it a plain one."""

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
from graphlint.tosa import convolutions, ops


@fixer("costly-depth-multiplier", phase=Phase.OPERATORS)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    offer(editor, faults, context, [_dense, _on_repeated_channels])


@form("depthwise_conv2d")
def _dense(mirror: Mirror, node: Node) -> Editor:
    editor, value = Editor(mirror), mirror.operand(node)
    weight = convolutions.dense_weight(node)
    editor.replace(node, convolutions.plain_copy(editor, node, value, weight))
    return editor


@form("depthwise_conv2d")
def _on_repeated_channels(mirror: Mirror, node: Node) -> Editor:
    editor, value = Editor(mirror), mirror.operand(node)
    if value.dtype != "int8":
        raise Declined("only int8 channels are repeated")
    weight = ops.array(node.args["weight"])
    *kernel, channels, multiplier = weight.shape
    repeating = np.eye(channels, dtype=np.int8).repeat(multiplier, axis=0)
    copies = ops.convolve(editor, value, repeating[:, None, None])
    editor.mark(copies, only_moves=True)
    single = ops.constant(weight.reshape(*kernel, -1, 1))
    editor.replace(node, editor.copy(node, [ops.convert(editor, copies, "int8")], weight=single))
    return editor
