"""An integer-only partition ends on a float tensor.

The NPU writes integers there, and the CPU reads them as floats. ExecuTorch 1.1 does this when it
delegates the views of a decomposed matmul and leaves the product itself on the CPU.

The fix puts Q/DQ nodes around the operator in between, with the scales that its views have
already, and partitions again. No value changes, and the operator joins the NPU.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import grid_of
from graphlint.analysis.ranges import behind_moves
from graphlint.ir.mirror import Mirror
from graphlint.rules import Context, Fault, rule


@rule("float-leaves-delegate", ("partition",))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node in graph.nodes if context.for_npu and not graph.facts.get("tags_are_stale") else ():
        tag = node.partition
        outside = [user for user in graph.users(node) if user.partition != tag]
        if (
            tag
            and node.is_float
            and node.op != "dequantize"
            and (outside or node.name in graph.returned)
        ):
            origin = behind_moves(graph, node)
            if origin.op == "dequantize":
                fixable = grid_of(origin) and not graph.facts.get("frozen")
                fix = "quantize it with the scale that it has already" if fixable else None
                yield Fault(
                    f"{node.op} leaves partition {tag} as {node.dtype}",
                    [*outside, node],
                    "error",
                    fix=fix,
                    plan=node,
                )
