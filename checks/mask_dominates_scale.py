"""An attention mask sets the scale of a softmax's input, and the scores are rounded away.

With a mask of -10000 in int8, one step is 39, and every score becomes 0. An infinite mask is
replaced by -255, which still makes the step 1.

Use the smallest mask that works: -16 leaves a masked weight of 0.0000001, far below one output
step. Where quantization runs under graphlint, the fix quantizes again with such a mask, even if the mask
comes from a library.

It is a warning if the quantization step is 0.25 or more. In a saved program it is an error from 0.75 on,
where rounding can change an attention weight by half. In a lowering it is an error from 4 on, or if the
masks are measured to bring the outputs below 12 dB.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import grid_of
from graphlint.analysis.roundings import masked_scores
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.accuracy import POOR_SQNR, Requantizer, measured

_WARNING_STEP, _ERROR_STEP, _CERTAIN_STEP = 0.25, 0.75, 4.0


@rule("mask-dominates-scale", ("export", "edge"), nested=True, events=[Event.QUANTIZED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    found = [
        (masking, scores, softmax, grid)
        for masking, scores, softmax in masked_scores(graph)
        if (grid := grid_of(scores)) and grid.scale >= _WARNING_STEP
    ]
    notes, is_harmful = {}, False
    if found and (study := measured(graph, context)):
        rounded = [
            name
            for m, scores, *_ in found
            for name in (*scores.inputs, *(q.name for q in graph.users(m)))
        ]
        alone = study.with_only(rounded)
        notes["measured"] = f"masks alone bring the outputs to {alone:.1f} dB"
        is_harmful = alone < POOR_SQNR
    if not context.ask(Requantizer):
        notes["help"] = (
            "use a mask value of about -16, or let `graphlint lower --calibrate FILE --fix` quantize the float model"
        )
    for masking, _, softmax, grid in found:
        is_certain = grid.scale >= (_CERTAIN_STEP if context.lowering else _ERROR_STEP)
        yield Fault(
            f"a mask of about {grid.low:.4g} makes softmax round its scores in steps of {grid.scale:.3g}",
            [masking, softmax],
            "error" if is_harmful or is_certain else "warning",
            notes,
            fix="quantize again with a smaller mask value" if context.ask(Requantizer) else None,
        )
