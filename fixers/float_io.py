"""Drop the conversions at the program's boundary."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.quantization import grid_of
from graphlint.plugin import Context, Editor, Fault, Phase, fixer


@fixer("float-io", phase=Phase.CALLING_CONVENTION, safety="unsafe")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    graph = editor.mirror
    for node in (node for fault in faults for node in fault.nodes):
        users = graph.users(node)
        if node.op == "input" and (grid := grid_of(users[0])):
            editor.convert_input(node, grid, dtype=users[0].dtype)
            for user in users:
                editor.replace(user, node)
        for slot, spec, returned in graph.slots:
            if returned is node and spec.role == "user" and (grid := grid_of(node)):
                editor.convert_output(slot, graph.operand(node), grid)
