"""Replace operators that read a tensor for its shape with ones that take the shape as numbers."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer
from graphlint.rewrite import build

_FILLS = {"ones_like": 1, "zeros_like": 0, "new_ones": 1, "new_zeros": 0}


@fixer("unused-delegate-input", phase=Phase.BOUNDARY)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    for node in dict.fromkeys(node for fault in faults for node in fault.nodes):
        value = _FILLS.get(node.op, node.args.get("fill_value"))
        args = {"size": node.shape, "fill_value": value, "dtype": node.dtype}
        editor.replace(node, build.call(editor, "aten.full.default", args, node.shape, node))
