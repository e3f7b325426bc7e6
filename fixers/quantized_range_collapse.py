"""Quantize again, with int16 for the tensors that share the scale."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer


@fixer(
    "quantized-range-collapse", phase=Phase.SIMPLIFY, safety="unsafe, or asked for by `min-sqnr`"
)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    graph = editor.mirror
    editor.quantize_again(tensors=tuple(q.name for f in faults for q in graph.users(f.nodes[0])))
