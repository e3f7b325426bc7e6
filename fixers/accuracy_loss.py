"""Quantize again, with int16 where it gains most."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer


@fixer("accuracy-loss", phase=Phase.OPERATORS, safety="unsafe, or asked for by `min-sqnr`")
def fix(editor: Editor, faults: Sequence[Fault[float]], context: Context) -> None:
    editor.quantize_again(goal=faults[0].plan)
