"""Respell the operators that Vela fails on: slices of many axes, and transposed convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.shuffle import Step
from graphlint.plugin import Context, Editor, Fault, Node, Phase, fixer
from graphlint.rewrite import build
from graphlint.search.descent import attempts
from graphlint.tosa import ops

from . import costly_transposed_conv


@fixer("vela-crash", phase=Phase.STRUCTURE)
def fix(editor: Editor, faults: Sequence[Fault[Node | None]], context: Context) -> None:
    if convolution := faults[0].plan:
        _use_plain_convolutions(editor, convolution)
    else:
        _slice_with_four_axes(editor)


def _use_plain_convolutions(editor: Editor, node: Node) -> None:
    rewrites = attempts(lambda form: form(editor.mirror, node), costly_transposed_conv.forms())
    if rewrite := next(rewrites, None):
        editor.merge(rewrite)


def _slice_with_four_axes(editor: Editor) -> None:
    graph = editor.mirror
    for node in graph.nodes:
        if node.op == "slice" and len(ops.dims(node)) > 4 and len(node.inputs) == 1:
            whole, start, size = _fewer_axes(
                ops.dims(graph.operand(node)), node.args["start"], ops.dims(node)
            )
            if len(whole) <= 4:
                view = build.reshape(editor, graph.operand(node), whole)
                part = editor.copy(node, [view], size, start=start, size=size)
                editor.replace(node, build.take_steps(editor, part, [Step(ops.dims(node))], node))


def _fewer_axes(*sides: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """An axis that the slice keeps whole can join the one before it."""
    axes = list(zip(*sides))
    position = 1
    while len(axes) > 4 and position < len(axes):
        whole, _, size = axes[position]
        if whole == size:
            axes[position - 1 : position + 1] = [
                tuple(amount * whole for amount in axes[position - 1])
            ]
        else:
            position += 1
    return tuple(zip(*axes))
