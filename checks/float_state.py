"""A buffer that lasts from call to call is kept in floats, though the model computes in integers.

On every call the CPU quantizes all of it, dequantizes its new value and copies that back. It also
takes four times the memory. For a KV cache, that is most of what a token costs the CPU.

The fix stores the buffer as integers, in one scale for every method that has it. Firmware never
sees the buffer, so the fix is safe. The exception is a buffer that is read with several scales and
written with another, where the results can change. It is made in a lowering, before partitioning.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.kept_state import grids_of, use_of
from graphlint.analysis.state import holds_only_zeros, in_any_layer, mutated_buffers
from graphlint.ir.grid import Grid
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.reports.plain import in_bytes
from graphlint.rules import Event
from graphlint.rules.services import Methods


@rule("float-state", (), events=[Event.PARTITIONING])
def check(graph: Mirror, context: Context) -> Iterator[Fault[tuple[str, Grid]]]:
    program = context.ask(Methods)
    for target in (
        dict.fromkeys(t for m in program.graphs for t in mutated_buffers(m)) if program else ()
    ):
        assert program
        buffer = graph.by_target.get(target)
        if not buffer or buffer.dtype != "float32":
            continue
        methods = [method for method in program.graphs if target in method.by_target]
        reads, writes = grids_of([use_of(method, target) for method in methods])
        # A buffer that anything reads in floats needs them.
        if None in reads or not (grids := [grid for grid in reads | writes if grid]):
            continue
        is_exact = len(reads) == 1 or (len(writes) == 1 and None not in writes and holds_only_zeros(buffer))  # fmt: skip
        exact = [grid for grid in (reads if len(reads) == 1 else writes) if grid]
        grid = exact[0] if is_exact else max(grids, key=lambda g: (g.high - g.low, g.zero_point))
        use = use_of(graph, target)
        update = use.value and (graph.operand(use.value) if use.written else use.value)
        update = graph.operand(update) if update and update.op == "quantize" else update
        yield Fault(
            f"the state {target} is kept in floats, and converted on the CPU in every call",
            [update, buffer] if update else [buffer],
            notes={"cost": f"{in_bytes(buffer.bytes)} of state, which the CPU reads or writes {1 + 2 * bool(update)} times in each call"},
            fix=f"keep it as {grid.dtype}, with {grid}",
            unsafe=not is_exact,
            plan=(target, grid),
            kind=in_any_layer(target),
        )  # fmt: skip
