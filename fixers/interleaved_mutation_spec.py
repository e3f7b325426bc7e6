"""Move the mutations ahead of the user's outputs, and keep the order within each."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, Phase, fixer


@fixer("interleaved-mutation-spec", phase=Phase.FIRST)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    specs = editor.mirror.output_specs
    editor.reorder_outputs(sorted(range(len(specs)), key=lambda slot: specs[slot].role == "user"))
