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
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules.services import Repartitioning


@rule("float-leaves-delegate", ("partition",))
def check(graph: Mirror, context: Context) -> Iterator[Fault[Node]]:
    for node in graph.nodes if context.for_npu and not graph.has_stale_tags else ():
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
                fixable = grid_of(origin) and context.ask(Repartitioning)
                fix = "quantize it with the scale that it has already" if fixable else None
                yield Fault(
                    f"{node.op} leaves partition {tag} as {node.dtype}",
                    [*outside, node],
                    "error",
                    fix=fix,
                    plan=node,
                )
