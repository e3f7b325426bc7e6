"""A delegate is passed a tensor whose values it never reads.

Vela drops such an input, while the call still passes it. The runtime binds by position, so every
later argument is read from the wrong tensor. The usual cause is an operator that only takes a
shape:

    torch.ones_like(a) + b    # torch.ones(a.shape) + b

The fix gives such operators their shape as numbers.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import is_quantized
from graphlint.analysis.state import constants
from graphlint.ir.operators import SHAPE_READERS
from graphlint.ir.sizes import static
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules.services import Repartitioning

_FIX = "pass the shape as numbers"
_WHY = {"why": "Vela drops the input, and the runtime then binds the others to the wrong tensors"}


@rule("unused-delegate-input", ("export", "partition", "tosa"))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if graph.stage == "tosa":
        yield from _dropped(graph, context)
    elif (
        context.for_npu
        if graph.stage == "partition"
        else is_quantized(graph) and not context.lowering
    ):
        yield from _read_for_shape(
            graph, graph.stage == "export" or bool(context.ask(Repartitioning))
        )


def _dropped(graph: Mirror, context: Context) -> Iterator[Fault]:
    passed = context.before.user_inputs if context.before else graph.user_inputs
    for index, node in enumerate(passed if context.for_npu or not context.lowering else ()):
        if graph.dialect == "tosa" and node.name not in graph.returned and not graph.users(node):
            readers = context.before.users(node) if context.before else []
            yield Fault(
                f"the delegate never reads its input {index}", [*readers, node], "error", _WHY
            )


def _read_for_shape(graph: Mirror, may_change: bool) -> Iterator[Fault]:
    """Before partitioning, the whole program is taken for one delegate."""

    def inside(node: Node) -> str | None:
        return node.partition if graph.stage == "partition" or node.op == "input" else "all"

    #: For each value and partition, the shape readers that it reaches, or None if its values matter.
    reaches: dict[tuple[str, str], list[Node] | None] = {}
    for node in reversed(graph.nodes):
        if (tag := inside(node)) is None:
            continue
        leaves = node.name in graph.returned or any(
            inside(user) != tag for user in graph.users(node)
        )
        onward = None if leaves or node.op.endswith("_") else reaches.get((node.name, tag), [])
        for position, name in enumerate(node.inputs):
            reached = [node] if node.op in SHAPE_READERS and position == 0 else onward
            earlier = reaches.get((name, tag), [])
            reaches[name, tag] = (
                None
                if reached is None or earlier is None
                else list(dict.fromkeys(earlier + reached))
            )
    for (name, tag), readers in reaches.items():
        if readers and inside(graph[name]) != tag and name not in constants(graph):
            severity = "error" if graph.stage == "partition" else "warning"
            fixable = all(static(reader.shape) is not None for reader in readers) and may_change
            message = f"{readers[0].op} reads only the shape of a delegate input, and nothing else reads that input"
            yield Fault(message, readers, severity, _WHY, _FIX if fixable else None)
