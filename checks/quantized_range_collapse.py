"""A tensor shares its scale with a much larger one, and rounds to almost nothing.

The parts of a concatenation get one scale. Next to box coordinates in pixels, every score between
0 and 1 becomes 0.

    torch.cat([boxes * 640, scores.sigmoid()], 1)

Return the parts as separate outputs, or bring them to one range first and scale afterwards.
It is an error where fewer than 2 levels are left, and a warning below 8. Where quantization runs
under graphlint, with unsafe fixes or with `min-sqnr`, the fix gives the shared scale int16. If
that tensor is a float output, the NPU then hands it to the CPU as int16.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import grid_of, output_grid
from graphlint.analysis.ranges import ranges, spread_of_weighted, unquantized
from graphlint.analysis.state import constants
from graphlint.ir.operators import DATA_MOVEMENT
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.accuracy import Requantizer

_ERROR_LEVELS, _WARNING_LEVELS = 2, 8
#: Weights are read only to judge a step that is coarser than this.
_SUSPICIOUS_STEP = 0.25
_MOVES = DATA_MOVEMENT - {"cat", "stack"}


@rule(
    "quantized-range-collapse",
    ("export", "edge"),
    nested=True,
    events=[Event.QUANTIZED],
    yields_to=["baseline-regression"],
)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    settings = context.settings
    # Without a fix on offer, the exported program is soon enough to tell.
    may_fix = (
        context.ask(Requantizer) and settings.fix and (settings.unsafe_fixes or settings.goals)
    )
    if context.event is Event.QUANTIZED and not may_fix:
        return
    for node in graph.nodes:
        grid = output_grid(graph, node) if node.op in ("cat", "stack") else None
        if not grid or grid.scale <= 0 or (grid.scale, grid.zero_point) == (1, 0):
            continue
        for part in graph.operands(node):
            if not grid_of(part) or part.name in constants(graph):
                continue
            low, high = ranges(graph)[part.name]
            producer = unquantized(graph, part, _MOVES)
            coarse = grid.scale > _SUSPICIOUS_STEP
            spread = min(high - low, (coarse and spread_of_weighted(graph, producer)) or high - low)
            if 0 < (levels := spread / grid.scale) < _WARNING_LEVELS:
                yield Fault(
                    f"the values of `{producer.op}` span at most {spread:.3g}, "
                    f"but `{node.op}` rounds them with a scale of {grid.scale:.3g}",
                    [node, producer],
                    "error" if levels < _ERROR_LEVELS else "warning",
                    {"help": "return the parts separately, or bring them to one range first"},
                    fix="quantize the tensors that share the scale to int16"
                    if may_fix and grid.dtype == "int8"
                    else None,
                    unsafe=not settings.goals,
                )
