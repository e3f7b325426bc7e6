"""Scale each of the layer's channels by the norm's gain, and add its offset to the bias."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.plugin import Context, Editor, Fault, fixer
from graphlint.rules.support import Support


@fixer("unfolded-norm", safety="unsafe")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    from graphlint.forms.norms import gain_and_offset
    from graphlint.forms.sketch import Sketch

    graph, support = editor.mirror, context.ask(Support)
    assert support
    for norm, layer in (fault.nodes for fault in faults):
        sketch, (gain, offset) = (
            Sketch(graph, layer, support),
            gain_and_offset(graph, norm, support),
        )
        weight, bias = sketch.weight("weight"), sketch.bias()
        # The imaginary part holds the weights' scales, which stay positive.
        weight = weight.real * gain[:, None] + 1j * weight.imag * abs(gain[:, None])
        editor.merge(sketch.with_parameters(weight, offset + (0 if bias is None else bias * gain)))
        editor.replace(norm, layer)
