"""Replace one table with several that have closer points."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer
from graphlint.rules.tables import CoarseTable


@fixer("coarse-table", phase=Phase.BOUNDARY)
def fix(editor: Editor, faults: Sequence[Fault[CoarseTable]], context: Context) -> None:
    from graphlint.tosa import wide_tables

    for coarse in (fault.plan for fault in faults):
        value = editor.mirror.operand(coarse.table)
        editor.replace(
            coarse.table, wide_tables.build(editor, value, coarse.function, coarse.table)
        )
    editor.correct_results()
