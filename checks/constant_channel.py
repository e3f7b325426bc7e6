"""A convolution computes channels that are the same for every input.

Training with weight decay leaves channels whose weights are all zero, or whose activation is never
above zero. They cost as much as the others.

The fix removes each channel that is provably constant, also from the depthwise layers after it, and
adds its share to the next convolution's bias.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.costs import MIN_CYCLES, cycles_by_node, total


@rule("constant-channel", ("tosa",), cost=True, least_cycles=MIN_CYCLES)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if not (cycles := cycles_by_node(graph, context)):
        return
    from graphlint.tosa.dead_channels import dead_channels

    for dead in dead_channels(graph):
        count, depth = int(dead.channels.sum()), len(dead.channels)
        yield Fault(
            f"{count} of a convolution's {depth} channels are constant or unused",
            [dead.path[0]],
            notes={"by hand": f"prune the layer to {depth - count} channels"},
            fix="remove them, and add their share to the next bias",
            cycles=total(cycles, [*dead.path, dead.reader]) * count // depth,
            # The NPU takes channels in blocks of 16.
            only_if_fixed=-(-depth // 16) == -((count - depth) // 16),
        )
