"""Move a LayerNorm's weight and bias into the linear layers after it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphlint.forms.sketch import Sketch
from graphlint.plugin import Context, Editor, Fault, Phase, fixer
from graphlint.rewrite import build
from graphlint.rules.support import Support


@fixer("foldable-norm", phase=Phase.SIMPLIFY, safety="unsafe")
def fix(editor: Editor, faults: Sequence[Fault], context: Context) -> None:
    graph, support = editor.mirror, context.ask(Support)
    assert support
    for (norm,) in (fault.nodes for fault in faults):
        gain, shift = (
            support.constant(graph, graph[given.name]) if (given := norm.args.get(key)) else default
            for key, default in (("weight", 1), ("bias", np.zeros(norm.args["normalized_shape"])))
        )
        for reader in graph.users(norm):
            sketch = Sketch(graph, reader, support)
            weight, bias = sketch.weight("weight").real, sketch.bias()
            bias = weight @ shift + (0 if bias is None else bias)
            editor.merge(sketch.with_parameters(weight * gain, bias))
        plain = {**norm.args, "weight": None, "bias": None}
        editor.replace(norm, build.call(editor, norm.target, plain, norm.shape, norm))
