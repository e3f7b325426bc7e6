"""Quantization drops a buffer's update.

The quantizer puts Q/DQ nodes between a buffer and its readers, so an in-place operator or a write
to a slice changes a temporary copy. The model then forgets everything between calls. Only one
write straight into the whole buffer survives.

    self.h.add_(x)    # self.h.copy_(self.h + x)

On a float program this is a warning, and the fix rewrites the updates into that form. It is an
error once the update is seen to be gone: under a guard around the quantization, in
`graphlint diff`, or where the write to the copy is still in the graph.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import is_quantized
from graphlint.analysis.ranges import unquantized
from graphlint.analysis.state import (
    fragile_writes,
    in_place_writes,
    is_statistic,
    mutated,
    mutated_buffers,
)
from graphlint.ir.operators import VIEWS, is_in_place
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event

_HELP = {
    "help": "run `graphlint check --fix` on the float program, or quantize under `guard(fix=True)`"
}


@rule(
    "state-lost-in-quantization",
    ("export",),
    events=[Event.QUANTIZING, Event.TRAINING, Event.QUANTIZED, Event.COMPARED],
    revised_at=[Event.QUANTIZED],
)
def check(graph: Mirror, context: Context) -> Iterator[Fault[str]]:
    if context.before is not None:
        yield from _vanished(context.before, graph)
    elif is_quantized(graph):
        yield from _writes_to_copies(graph)
    elif not context.lowering or context.event in (Event.QUANTIZING, Event.TRAINING):
        for target, writes in fragile_writes(graph).items():
            message = f"quantization would drop this update of {target}"
            yield Fault(message, writes, fix="update the buffer with one `copy_`", plan=target)


def _vanished(before: Mirror, graph: Mirror) -> Iterator[Fault[str]]:
    if not is_quantized(graph):
        return
    for target, buffer in mutated_buffers(before).items():
        writes, kept = (in_place_writes(side).get(target, []) for side in (before, graph))
        if not is_statistic(target) and (
            target not in mutated(graph) or 0 < len(kept) < len(writes)
        ):
            yield Fault(
                f"quantization dropped an update of {target}", writes or [buffer], "error", _HELP
            )


def _writes_to_copies(graph: Mirror) -> Iterator[Fault[str]]:
    for node in graph.nodes:
        if (
            not is_in_place(node)
            or graph.users(node)
            or node.name in graph.returned
            or not node.inputs
        ):
            continue
        owner = unquantized(graph, graph.operand(node), VIEWS)
        spec = graph.spec_of.get(owner.name)
        if spec and spec.role == "buffer" and graph.operand(node).op == "dequantize":
            yield Fault(f"quantization dropped an update of {spec.target}", [node], "error", _HELP)
