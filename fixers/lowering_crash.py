"""Try the workarounds, starting at the operator that the toolchain stopped at."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("lowering-crash")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    from graphlint.forms.workarounds import proposals

    editor.propose(*proposals(faults[0].nodes, editor.mirror.stage, context))
