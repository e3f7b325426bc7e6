"""Lower again with contiguous operands: for the refused kinds of operator, or else for all."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.choices import Choices, Proposal, Site
from graphlint.plugin import Context, Editor, Fault, fixer


@fixer("dim-order")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    from graphlint.forms.workarounds import Workaround, on_contiguous

    for site in (Site(frozenset(fault.nodes[0].op for fault in faults)), Site()):
        editor.propose(
            Proposal(Choices(workarounds=(Workaround(on_contiguous, site),)), faults[0].fix)
        )
