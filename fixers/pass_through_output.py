"""Copy the input to the output with an operation that Vela keeps."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer
from graphlint.tosa import ops


@fixer("pass-through-output", phase=Phase.BOUNDARY)
def fix(editor: Editor, faults: Sequence[Fault[int]], context: Context) -> None:
    graph = editor.mirror
    for fault in faults:
        editor.set_output(fault.plan, ops.solid_copy(editor, graph[graph.outputs[fault.plan].name]))
