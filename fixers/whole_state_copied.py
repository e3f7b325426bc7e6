"""Write the rows into the buffer itself, and read that where the CPU would make a copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphlint.analysis.shuffle import Step
from graphlint.plugin import Context, Editor, Fault, fixer
from graphlint.rewrite import build
from graphlint.rules import Event


@fixer("whole-state-copied")
def fix(editor: Editor, faults: Sequence[Fault[Any]], context: Context) -> None:
    graph = editor.mirror
    for fault in faults:
        if context.event is Event.DELEGATED:
            editor.replace(*fault.plan)
            continue
        (write,), (slot, buffer, shape) = fault.nodes, fault.plan
        rows = graph.operand(floats := graph.operands(write)[-1])
        if rows.shape != shape:
            # With both writes reading them, the rows are reshaped in the delegate that makes them.
            rows = build.take_steps(editor, rows, [Step(shape)], write)
            editor.reroute(write, floats, editor.copy(floats, [rows], shape))
        args = {"self": buffer, "indices": write.args["indices"], "values": rows}
        in_place = build.call(
            editor, "aten.index_put_.default", args, buffer.shape, write, buffer.dtype
        )
        editor.set_output(slot, in_place)
