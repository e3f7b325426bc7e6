"""Take the step again without the pass at fault, or else try the workarounds."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.ir.choices import Choices, Proposal
from graphlint.plugin import Context, Editor, Fault, Phase, fixer


@fixer("result-mismatch", phase=Phase.FIRST)
def fix(editor: Editor, faults: Sequence[Fault[str | None]], context: Context) -> None:
    from graphlint.forms.workarounds import proposals

    if guilty := faults[0].plan:
        editor.propose(Proposal(Choices(skipped_passes=(guilty,)), f"skip the pass {guilty}"))
    else:
        editor.propose(*proposals(faults[0].nodes, editor.mirror.stage, context))
