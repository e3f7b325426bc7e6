"""A tensor's dim order is invalid, or an operator mixes two.

The runtime's kernels take contiguous or channels-last tensors, and most of them need all their
operands in one order. Otherwise the call fails on the device, or an input is read in the wrong
order. In a `.pte`, where it is known which kernels run, that is an error.

Export with contiguous example inputs, or make all of them channels-last. In a lowering, the fix copies
the operator's operands to contiguous memory, and its result back.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from graphlint.ir.operators import ELEMENTWISE
from graphlint.plugin import Context, Fault, Mirror, Node, rule

_CONTIGUOUS_ONLY = ("cat", "stack", "native_layer_norm", "mean", "sum")
_IN_ONE_ORDER = ELEMENTWISE | {
    *_CONTIGUOUS_ONLY, "copy", "slice", "select", "cumsum", "amax", "amin", "softmax", "log_softmax",
}  # fmt: skip


@rule("dim-order", ("export", "edge", "runtime"))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    help_text = {"help": "export with contiguous example inputs, or make them all channels-last"}
    for node in graph.nodes if graph.stage == "runtime" else ():
        if node.dim_order and sorted(node.dim_order) != list(range(len(node.shape or ()))):
            yield Fault(f"{list(node.dim_order)} is no dim order for {node.type}", [node], "error")
    for index, node in enumerate(graph.user_inputs if graph.stage != "runtime" else ()):
        if node.dim_order and not _is_channels_last(node):
            message = f"input {index} has dim order {list(node.dim_order)}, neither contiguous nor channels-last"
            yield Fault(message, [node], notes=help_text)
    if graph.stage == "runtime":
        for node in filter(partial(_is_refused, graph), graph.nodes):
            message = f"{node.op} gets a dim order that its kernel refuses, so the runtime fails with error 0x12 (InvalidArgument)"
            fix = "give the operator contiguous operands" if context.choices else None
            yield Fault(message, [node], "error", help_text, fix)
        return
    # Views give ATen tensors any strides, and those are gone once they become copies.
    for node in graph.nodes:
        if node.op not in ELEMENTWISE and node.op != "cat":
            continue
        operands = [o for o in graph.operands(node) if graph.dialect != "aten" or o.op == "input"]
        images = [o for o in operands if o.shape == node.shape or node.op == "cat"]
        if len({_moving_order(o) for o in images}) > 1:
            yield Fault(
                f"{node.op} mixes operands of different dim orders", [node], notes=help_text
            )


def _is_refused(graph: Mirror, node: Node) -> bool:
    """These kernels want their operands and their result all contiguous, or all channels-last."""
    if not node.target.startswith("aten.") or node.op not in _IN_ONE_ORDER:
        return False
    tensors = [tensor for tensor in (*graph.operands(node), node) if tensor.shape is not None]
    orders = {tensor.dim_order is None for tensor in tensors}
    return len(orders) > 1 or (node.op in _CONTIGUOUS_ONLY and False in orders)


def _moving_order(node: Node) -> tuple[int, ...]:
    shape = node.shape or ()
    order = [axis for axis in node.dim_order or () if axis < len(shape) and shape[axis] != 1]
    return () if order == sorted(order) else tuple(order)


def _is_channels_last(node: Node) -> bool:
    shape = node.shape or ()
    wanted = tuple(axis for axis in (0, *range(2, len(shape)), 1) if shape[axis] != 1)
    return len(shape) in (4, 5) and _moving_order(node) == wanted
