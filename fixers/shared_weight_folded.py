"""Give the call its own copies of the shared weight and bias."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.mirror import Constant
from graphlint.ir.sizes import static
from graphlint.plugin import Context, Declined, Editor, Fault, Node, fixer


@fixer("shared-weight-folded")
def fix(editor: Editor, faults: Sequence[Fault[list[Node]]], context: Context) -> None:
    for fault in faults:
        for stored in fault.plan:
            if not stored.read or (data := stored.read()) is None:
                raise Declined(f"{stored.name} cannot be read")
            value = Constant(stored.dtype or "", static(stored.shape) or (), data)
            own = editor.add("const", "const", {"value": value}, stored.shape, stored)
            editor.reroute(fault.nodes[0], stored, own)
