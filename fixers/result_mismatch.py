"""Take the step again: without the pass at fault, or with the wrong operator on the CPU."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.choices import Choices, Proposal, Site
from graphlint.plugin import Context, Editor, Fault, Phase, fixer


@fixer("result-mismatch", phase=Phase.FIRST)
def fix(editor: Editor, faults: Sequence[Fault[str | None]], context: Context) -> None:
    if guilty := faults[0].plan:
        editor.propose(Proposal(Choices(skipped_passes=(guilty,))))
    else:
        editor.propose(Proposal(Choices(on_cpu=(Site(frozenset(n.op for n in faults[0].nodes)),))))
