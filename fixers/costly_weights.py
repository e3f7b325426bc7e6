"""Round a layer's weights again, on its coarsest channel's scale."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.forms.sketch import Sketch
from graphlint.plugin import Context, Editor, Fault, Phase, fixer
from graphlint.rules.support import Support


@fixer("costly-weights", phase=Phase.PLACEMENT, safety="unsafe")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    support = context.ask(Support)
    assert support
    for fault in faults:
        sketch = Sketch(editor.mirror, fault.nodes[0], support)
        weight = sketch.weight("weight")
        editor.merge(sketch.with_parameters(weight.real + 1j * weight.imag.max(), sketch.bias()))
