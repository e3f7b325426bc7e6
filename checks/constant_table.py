"""A lookup table has one value for every input.

Whatever comes before the table has no effect on the result. The function's output scale is far too
coarse for it, or its input range far too narrow.

Calibrate with data that covers the function's range, and do not let its output share a scale with
a much larger tensor.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import constants
from graphlint.ir.mirror import ELEMENT_BYTES, Constant
from graphlint.plugin import Context, Fault, Mirror, rule


@rule("constant-table", ("tosa",), nested=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node in graph.nodes:
        table = node.args.get("table") if node.op == "table" else None
        if not isinstance(table, Constant) or node.name in constants(graph):
            continue
        first = table.data[: ELEMENT_BYTES.get(table.dtype, 1)]
        if first and table.data == first * (len(table.data) // len(first)):
            value = int.from_bytes(first, "little", signed=True)
            help_text = "check the calibration data and the scale of this function's output"
            yield Fault(
                f"a lookup table gives {value} for every input", [node], notes={"help": help_text}
            )
