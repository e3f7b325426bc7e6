"""A bilinear resize on the NPU samples other positions than PyTorch's.

Where a size times `scale_factor` is no whole number, PyTorch rounds the size down and still samples
by the factor. Arm's backend samples by the ratio of the two sizes, so the image drifts by up to a
pixel.

Pass `size=`, or `recompute_scale_factor=True`, and both agree. The unsafe fix resizes with one constant
matrix for each axis, which rounds twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from graphlint.ir.sizes import static
from graphlint.plugin import Context, Editor, Fault, Mirror, Node, rule
from graphlint.rules import Event
from graphlint.rules.failures import Divergence


@rule("resize-factor-ignored", ("export",), events=[Event.QUANTIZING], explains=(Divergence,))
def check(graph: Mirror, context: Context) -> Iterator[Fault[Callable[[], Editor]]]:
    if not (support := context.support):
        return
    from graphlint.forms import choice

    for node in graph.nodes:
        if _drifts(graph, node) and not support.trial(support.alone(graph, [node]), False).on_cpu:
            old, new = (
                "x".join(map(str, (n.shape or ())[2:])) for n in (graph.operand(node), node)
            )
            yield Fault(
                f"resizing {old} to {new} ignores the scale factor on the NPU",
                [node],
                notes={"help": "pass `size=`, or `recompute_scale_factor=True`"},
                fix="resize with one constant `F.linear` for each axis",
                unsafe=True,
                plan=partial(choice.rewritten, graph, node, choice.MATRICES, support),
            )


def _drifts(graph: Mirror, node: Node) -> bool:
    if node.op != "upsample_bilinear2d" or node.args.get("align_corners"):
        return False
    sizes = (static(graph.operand(node).shape) or ())[2:]
    factors = node.args.get("scale_factors") or ()
    return any(n > 1 and n * factor % 1 > 1e-3 for n, factor in zip(sizes, factors))
