"""An image is copied into a larger one, only to give a convolution its border.

Models that come from TensorFlow pad one side more than the other, which `Conv2d` cannot say, so they
call `F.pad` first. The NPU can take any such border while it convolves.

The fix hands the border to the convolution.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, costly, rule
from graphlint.rules.costs import MIN_CYCLES


@rule("costly-pad", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node, cycles in costly(graph, context, "pad"):
        from graphlint.tosa.convolutions import border_of

        if border_of(graph, node):
            yield Fault(
                f"padding {graph.operand(node).type} for a convolution copies all of it",
                [node],
                notes={"by hand": "use the convolution's `padding`, if both sides are equal"},
                fix="let the convolution add the border",
                cycles=cycles,
            )
