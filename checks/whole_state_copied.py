"""A call changes a few rows of a buffer, and all of it is copied back.

The delegate returns the whole new KV cache or ring buffer, and the CPU copies that over the old
one. The cost follows the size of the cache, not that of the new row.

The fix has the delegate return only the new rows, which the CPU writes in place. The runner then
needs the kernel `aten::index_put_`. It follows the fix of `float-state`. Where the NPU has
no scatter, the next delegate then reads the buffer itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphlint.analysis.kept_state import repeated_writes, row_writes
from graphlint.analysis.state import in_any_layer
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event


@rule("whole-state-copied", ("edge",), events=[Event.PARTITIONING])
def check(graph: Mirror, context: Context) -> Iterator[Fault[Any]]:
    if context.event is Event.DELEGATED:
        for new, in_place in repeated_writes(graph):
            message = (
                f"the CPU converts all {new.elements:,} values of a buffer to put rows into them"
            )
            yield Fault(
                message,
                [graph.operand(new)],
                fix="read the buffer itself",
                plan=(new, in_place),
                topic="read",
            )
    if context.event is not Event.PARTITIONING:
        return
    kernels = context.settings.kernels
    has_kernel = kernels is None or any(name.startswith("aten::index_put_") for name in kernels)
    for slot, buffer, write, shape in row_writes(graph):
        target, rows = graph.spec_of[buffer.name].target or "", graph.operands(write)[-1]
        yield Fault(
            f"all of {target} is copied in every call, to change {rows.elements:,} of its {buffer.elements:,} values",
            [write],
            fix="write only the new rows, in place" if has_kernel else None,
            plan=(slot, buffer, shape),
            kind=in_any_layer(target),
        )
