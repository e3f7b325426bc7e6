"""Search for another way to write the operators that Vela fails on."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.shuffle import Step
from graphlint.plugin import Context, Editor, Fault, Mirror, Node, Phase, fixer
from graphlint.rewrite import build
from graphlint.search.descent import attempts
from graphlint.search.equivalents import working_form
from graphlint.tosa import ops
from graphlint.vela.verdict import judge


@fixer("vela-crash", phase=Phase.STRUCTURE)
def fix(
    editor: Editor, faults: Sequence[Fault[tuple[list[Node], list[Node]]]], context: Context
) -> None:
    graph, oracle, (prefix, few) = editor.mirror, context.oracle, faults[0].plan
    assert oracle
    # A model has many such slices, and finding each would take many runs of Vela.
    if any(attempts(lambda node: _on_four_axes(graph, node), few)):
        for rewrite in attempts(lambda node: _on_four_axes(graph, node), graph.nodes):
            editor.merge(rewrite)
        return

    def works(new: Mirror) -> bool:
        return oracle.try_price(new) is not None and not judge(new, oracle).wrong

    editor.continue_from(working_form(graph, prefix, few, works, oracle))


def _on_four_axes(graph: Mirror, node: Node) -> Editor | None:
    if node.op != "slice" or len(ops.dims(node)) <= 4 or len(node.inputs) != 1:
        return None
    source = graph.operand(node)
    whole, start, size = _fewer_axes(ops.dims(source), node.args["start"], ops.dims(node))
    if len(whole) > 4:
        return None
    editor = Editor(graph)
    part = editor.copy(node, [build.reshape(editor, source, whole)], size, start=start, size=size)
    editor.replace(node, build.take_steps(editor, part, [Step(ops.dims(node))], node))
    return editor


def _fewer_axes(*sides: Sequence[int]) -> tuple[tuple[int, ...], ...]:
    """An axis that the slice keeps whole can join the one before it."""
    axes = list(zip(*sides))
    position = 1
    while len(axes) > 4 and position < len(axes):
        whole, _, size = axes[position]
        if whole == size:
            axes[position - 1 : position + 1] = [tuple(n * whole for n in axes[position - 1])]
        else:
            position += 1
    return tuple(zip(*axes))
