"""Make an image input or output channels-last. Arm's passes then cancel the transposes."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.shuffle import Step, permuted
from graphlint.plugin import Context, Declined, Editor, Fault, Node, Phase, fixer
from graphlint.rewrite import build

_NHWC, _NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@fixer("boundary-transpose", phase=Phase.CALLING_CONVENTION, safety="unsafe")
def fix(editor: Editor, faults: Sequence[Fault[int | None]], context: Context) -> None:
    for fault in faults:
        (node,) = fault.nodes
        if fault.plan is None:
            _input(editor, node)
        else:
            _output(editor, fault.plan, node)


def _input(editor: Editor, node: Node) -> None:
    graph, shape = editor.mirror, node.shape or ()
    stored = permuted(shape, _NHWC)
    if node.name in graph.returned or any(user.op != "quantize" for user in graph.users(node)):
        raise Declined("the input is read in float too")
    editor.convert_input(node, _NHWC, shape=stored)
    for quantize in graph.users(node):
        real = editor.copy(
            graph.users(quantize)[0], [editor.copy(quantize, [node], stored)], stored
        )
        image = build.take_steps(
            editor, real, [Step(shape, _NCHW)], graph.users(graph.users(quantize)[0])[0]
        )
        editor.replace(quantize, editor.copy(quantize, [image]))


def _output(editor: Editor, slot: int, node: Node) -> None:
    graph, stored = editor.mirror, permuted(node.shape or (), _NHWC)
    if node.op != "dequantize" or graph.operand(node).op != "quantize":
        raise Declined("the output is not quantized")
    quantize = graph.operand(node)
    image = build.take_steps(
        editor, editor.copy(node), [Step(stored, _NHWC)], graph.operand(quantize)
    )
    integers = editor.copy(quantize, [image], stored)
    editor.convert_output(slot, editor.copy(node, [integers], stored), _NHWC)
