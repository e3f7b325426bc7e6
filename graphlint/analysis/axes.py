"""Where each axis of the inputs ends up. Sizes cannot tell that when they are equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..ir.mirror import Mirror, Node
from ..ir.operators import CONVOLUTIONS, ELEMENTWISE, TOSA_REDUCTIONS, permutation
from ..ir.sizes import static
from . import once

_SAME_PLACE = ELEMENTWISE | {"quantize", "dequantize", "identity", "_to_dim_order_copy", "_to_copy"}
_SAME_AXES = TOSA_REDUCTIONS | {
    "avg_pool2d", "max_pool2d", "amax", "amin", "sum", "mean", "softmax", "log_softmax", "slice",
    "pad", "constant_pad_nd", "cat", "resize", "upsample_nearest2d", "upsample_bilinear2d",
}  # fmt: skip


class Trace(NamedTuple):
    """An input's axis lies in a flat buffer with this stride and size."""

    input: int
    axis: int
    stride: int
    size: int


Traces = frozenset[Trace]


@once
def traces(mirror: Mirror) -> dict[str, Traces]:
    """An operator that is not understood loses its traces, so what is left is always true."""
    found: dict[str, Traces] = {}
    for index, node in enumerate(mirror.user_inputs):
        shape = static(node.shape) or ()
        axes = (Trace(index, a, math.prod(shape[a + 1 :]), size) for a, size in enumerate(shape))
        found[node.name] = frozenset(trace for trace in axes if trace.size > 1)
    for node in mirror.nodes:
        sources = [(i, s) for i, s in enumerate(mirror.operands(node)) if found.get(s.name)]
        if sources and static(node.shape):
            found[node.name] = frozenset(
                t for i, s in sources for t in _through(node, i, s, found[s.name])
            )
    return found


def channel_axis(convolution: Node) -> int:
    return 3 if convolution.target.startswith("tosa.") else 1


def _through(node: Node, position: int, source: Node, known: Traces) -> Iterable[Trace]:
    old, new = static(source.shape) or (), static(node.shape) or ()
    added = len(new) - len(old)
    if node.op == "reshape":
        return known
    if node.op == "permute" and (order := permutation(node, len(old))):
        return moved(known, old, new, order.index)
    if node.op in _SAME_PLACE and added >= 0:
        return moved(known, old, new, lambda axis: axis + added)
    if node.op in _SAME_AXES and not added:
        return moved(known, old, new, lambda axis: axis)
    if node.op in CONVOLUTIONS and position == 0 and len(old) == len(new) == 4:
        return moved(known, old, new, lambda axis: None if axis == channel_axis(node) else axis)
    if node.op == "linear" and position == 0:
        return moved(known, old, new, lambda axis: axis if axis < len(old) - 1 else None)
    if node.op in ("matmul", "bmm") and not added and position < 2:
        return moved(
            known, old, new, lambda axis: None if axis == len(old) - 1 - position else axis
        )
    return ()


def moved(
    known: Traces, old: Sequence[int], new: Sequence[int], place: Callable[[int], int | None]
) -> Traces:
    """The traces after each old axis has gone to its `place`, perhaps with a new size."""
    kept = set()
    for trace in known:
        for axis, size in enumerate(old):
            inner, rest = divmod(trace.stride, math.prod(old[axis + 1 :]) or 1)
            if rest or not inner or size % (inner * trace.size) or (target := place(axis)) is None:
                continue
            stride = math.prod(new[target + 1 :])
            if new[target] == size:
                kept.add(trace._replace(stride=inner * stride))
            elif trace.size == size and new[target] > 1:
                kept.add(trace._replace(stride=stride, size=new[target]))
    return frozenset(kept)


def disagreement(first: Traces, second: Traces) -> Trace | None:
    """An input axis that both know of, and that they find in different places."""
    for trace in sorted(first):
        # An axis that has grown on one side only has been split on the other, as in a pixel shuffle.
        alike = trace.input, trace.axis, trace.size
        mine, theirs = ({t for t in side if (*t[:2], t.size) == alike} for side in (first, second))
        if theirs and {t.stride for t in mine}.isdisjoint(t.stride for t in theirs):
            return trace
    return None
