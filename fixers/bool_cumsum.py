"""Read the mask as quantized integers with scale 1."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.grid import Grid
from graphlint.plugin import Context, Editor, Fault, fixer
from graphlint.rewrite import build


@fixer("bool-cumsum")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    for node in (fault.nodes[0] for fault in faults):
        mask = editor.mirror.operand(node)
        integers = build.call(
            editor,
            "aten._to_copy.default",
            {"self": mask, "dtype": "int8"},
            mask.shape,
            node,
            "int8",
        )
        ones = build.dequantized(editor, integers, Grid(1.0, 0, -128, 127, "int8"), node)
        editor.reroute(node, mask, ones)
