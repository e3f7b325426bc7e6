"""The CPU converts an input or output between float and integers on every call.

That costs CPU time, four times the memory, and the quantize kernels in the firmware. A sensor
often delivers integers anyway.

The unsafe fix makes the inputs and outputs integers, and prints the scales that the firmware then
has to apply. Less than 1 KiB gets the fix, but no warning.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import grid_of
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event

_MIN_BYTES = 1024


@rule(
    "float-io",
    ("edge", "runtime"),
    events=[Event.EMITTING],
    revised_at=[Event.DELEGATED, Event.EMITTING],
)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if context.lowering and context.event not in (Event.DELEGATED, Event.EMITTING):
        return
    firmware, nodes = [], []
    for index, node in enumerate(graph.user_inputs):
        users = graph.users(node)
        grids = {grid_of(user) if user.op == "quantize" else None for user in users}
        grid = grids.pop() if len(grids) == 1 and node.name not in graph.returned else None
        if grid and any(_is_on_npu(reader) for user in users for reader in graph.users(user)):
            firmware.append(
                f"input {index}: {users[0].dtype} = round(value / {grid.scale:.9g}) {_plus(grid.zero_point)}"
                f", clamped to [{grid.lowest}, {grid.highest}]"
            )
            nodes.append(node)
    results = [node for _, spec, node in graph.slots if spec.role == "user"]
    for index, node in enumerate(results):
        if (
            node.op == "dequantize"
            and (grid := grid_of(node))
            and _is_on_npu(graph.operand(node), graph)
        ):
            firmware.append(
                f"output {index}: value = ({graph.operand(node).dtype} {_plus(-grid.zero_point)}) * {grid.scale:.9g}"
            )
            nodes.append(node)
    if nodes:
        message = f"the CPU converts {sum(node.bytes for node in nodes):,} bytes of float inputs and outputs"
        fix = "make the model's inputs and outputs integers" if context.lowering else None
        yield Fault(
            message, nodes, notes={"firmware": "\n".join(firmware)}, fix=fix, unsafe=True,
            only_if_fixed=sum(node.bytes for node in nodes) < _MIN_BYTES,
        )  # fmt: skip


def _is_on_npu(node: Node, graph: Mirror | None = None) -> bool:
    call = graph.operand(node) if graph and node.op == "getitem" else node
    return call.blob is not None


def _plus(number: int) -> str:
    return f"{'-' if number < 0 else '+'} {abs(number)}"
