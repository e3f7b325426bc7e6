"""Add a pad's amounts to the convolution's own."""

from __future__ import annotations

from collections.abc import Sequence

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
from graphlint.tosa import ops
from graphlint.tosa.convolutions import border_of


@fixer("costly-pad", phase=Phase.SIMPLIFY)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    offer(editor, faults, context, [_folded])


@form("pad")
def _folded(mirror: Mirror, pad: Node) -> Editor:
    if not (border := border_of(mirror, pad)):
        raise Declined("no convolution reads the padded image")
    editor, value, convolution = Editor(mirror), mirror.operand(pad), border.convolution
    for move in border.moves:
        value = editor.copy(move, [value], tuple(ops.dims(value)[a] for a in move.args["perms"]))
    padding = tuple(map(sum, zip(convolution.args["pad"], border.amounts)))
    editor.replace(convolution, editor.copy(convolution, [value], convolution.shape, pad=padding))
    return editor
