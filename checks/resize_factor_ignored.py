"""A bilinear resize on the NPU samples other positions than PyTorch's.

Where a size times `scale_factor` is no whole number, PyTorch rounds the size down and still samples
by the factor. Arm's backend samples by the ratio of the two sizes, so the image drifts by up to a
pixel. It is a warning before quantization, and an error once the lowered model is seen to differ.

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
from graphlint.rules.support import Support

_HELP = {"help": "pass `size=`, or `recompute_scale_factor=True`"}


@rule(
    "resize-factor-ignored", ("export", "edge"), events=[Event.QUANTIZING], explains=(Divergence,)
)
def check(graph: Mirror, context: Context) -> Iterator[Fault[Callable[[], Editor]]]:
    failure, support = context.failure, context.ask(Support)
    for node in (node for node in graph.nodes if _drifts(graph, node)):
        old, new = ("x".join(map(str, (n.shape or ())[2:])) for n in (graph.operand(node), node))
        message = f"resizing {old} to {new} ignores the scale factor on the NPU"
        if isinstance(failure, Divergence):
            if any(wrong.source == node.source for wrong in failure.nodes):
                yield Fault(message, [node], "error", _HELP | {"measured": failure.description})
        elif (
            graph.stage == "export"
            and support
            and not support.trial(support.alone(graph, [node]), False).on_cpu
        ):
            from graphlint.forms import choice

            yield Fault(
                message,
                [node],
                notes=_HELP,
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
