"""Move the mutations ahead of the user's outputs, and keep the order within each."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.rewrite.editor import Editor
from graphlint.rules import Context, Fault, fixer


@fixer("interleaved-mutation-spec", order=0)
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    specs = editor.mirror.output_specs
    editor.reorder_outputs(sorted(range(len(specs)), key=lambda slot: specs[slot].role == "user"))
