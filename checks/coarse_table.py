"""An int16 table is too coarse for its function, and the model loses accuracy by it.

With int16 activations, a function such as `log` or `rsqrt` becomes a table with one point for every
128 inputs, and straight lines between. Where the function is steep, as near zero, the lines are far
from it. The quantized module in torch does not show this.

graphlint runs the quantized model on your inputs with each table in place of its function. It is an
error if the tables double the noise at an output and leave less than 60 dB.

The fix splits the input range into a few intervals, and gives each a table with points as close as it
needs. The result is within about one quantization step of the function for every input. It costs a few
elementwise operations for each interval.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.tables import DOUBLED_DB, CoarseTable, Tables

#: int16's own rounding leaves a model little more than this.
_NEGLIGIBLE_DB = 72.0


@rule("coarse-table", ("tosa",))
def check(graph: Mirror, context: Context) -> Iterator[Fault[CoarseTable]]:
    tables = context.ask(Tables)
    for coarse in tables.coarse(graph) if tables else ():
        is_slight = coarse.exact_db - coarse.table_db <= DOUBLED_DB
        yield Fault(
            str(coarse),
            [coarse.operator, coarse.table],
            "error" if coarse.is_wrong else "warning",
            {"why": "it has one point for every 128 inputs, and the function bends between them"},
            fix="use several tables, with closer points where the function is steep",
            plan=coarse,
            only_if_fixed=is_slight or coarse.table_db > _NEGLIGIBLE_DB,
        )
