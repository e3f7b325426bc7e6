"""A tensor shares its scale with a much larger one, and rounds to almost nothing.

The parts of a concatenation get one scale. Next to box coordinates in pixels, every score between
0 and 1 becomes 0.

    torch.cat([boxes * 640, scores.sigmoid()], 1)

Return the parts as separate outputs, or bring them to one range first and scale afterwards.
It is an error where fewer than 2 levels are left, and a warning below 8.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.quantization import grid_of, output_grid
from graphlint.analysis.ranges import ranges, unquantized
from graphlint.analysis.state import constants
from graphlint.mirror import Mirror
from graphlint.operators import DATA_MOVEMENT
from graphlint.rules import Context, Fault, rule

_ERROR_LEVELS, _WARNING_LEVELS = 2, 8
_MOVES = DATA_MOVEMENT - {"cat", "stack"}


@rule("quantized-range-collapse", ("export", "edge"), nested=True)
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node in graph.nodes:
        grid = output_grid(graph, node) if node.op in ("cat", "stack") else None
        if not grid or grid.scale <= 0 or (grid.scale, grid.zero_point) == (1, 0):
            continue
        for part in graph.operands(node):
            low, high = ranges(graph)[part.name]
            levels = (high - low) / grid.scale
            if grid_of(part) and 0 < levels < _WARNING_LEVELS and part.name not in constants(graph):
                producer = unquantized(graph, part, _MOVES)
                yield Fault(
                    f"{producer.op} stays within {low:.3g} to {high:.3g}, "
                    f"but {node.op} rounds it in steps of {grid.scale:.3g}",
                    [node, producer],
                    "error" if levels < _ERROR_LEVELS else "warning",
                    {
                        "help": "return the parts separately, or bring them to one range before joining them"
                    },
                )
