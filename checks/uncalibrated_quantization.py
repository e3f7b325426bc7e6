"""The model was converted without a calibration run, or after one on zeros or on inf.

An observer that has seen no data gives scale 1 and zero point 0, so every activation is rounded to
a whole number. torch warns once, and the model mostly returns zeros. It is a warning if only one of
several inputs was always zero.

Run the prepared model on representative inputs between `prepare_pt2e` and `convert_pt2e`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from graphlint.analysis.quantization import grid_of
from graphlint.ir.operators import DATA_MOVEMENT
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event
from graphlint.rules.services import CalibratedOn

_KEEPS_WHOLE_NUMBERS = DATA_MOVEMENT | {"input"}


@rule("uncalibrated-quantization", ("export", "edge"), events=[Event.CALIBRATED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if context.event is Event.CALIBRATED:
        yield from _unfit_data(graph, context)
        return
    grids = {
        node: grid for node in graph.nodes if node.op == "quantize" and (grid := grid_of(node))
    }
    default = [node for node, grid in grids.items() if (grid.scale, grid.zero_point) == (1, 0)]
    # Data that is whole numbers already can have this scale, but what is computed from it will not.
    computed = [node for node in default if graph.operand(node).op not in _KEEPS_WHOLE_NUMBERS]
    if 2 * len(default) >= len(grids) and (computed or _feeds_fixed_scale(graph, default)):
        yield Fault(
            f"{len(default)} of {len(grids)} activations have the scale of an observer that saw no data",
            [*(graph.operand(node) for node in computed[:1]), *default[:8]],
            "error",
            {"help": "run the prepared model on representative inputs before `convert_pt2e`"},
        )


def _unfit_data(graph: Mirror, context: Context) -> Iterator[Fault]:
    ranges = seen.ranges if (seen := context.ask(CalibratedOn)) else {}
    advice = {"help": "calibrate on inputs like those that the device will get"}
    if len(ranges) == len(graph.user_inputs) and set(ranges.values()) == {(0, 0)}:
        yield Fault("calibration gave the model only zeros", graph.user_inputs, "error", advice)
        return
    for name, (low, high) in ranges.items():
        if low == high == 0:
            yield Fault(
                f"calibration gave the input {name} only zeros, so any other value will be lost",
                [node for node in graph.user_inputs if node.name == name],
                "warning",
                advice,
                kind=name,
            )
        if not math.isfinite(high) and high != -math.inf:
            yield Fault(
                f"calibration gave the input {name} {high}", graph.user_inputs, "error", advice
            )


def _feeds_fixed_scale(graph: Mirror, quantized: Sequence[Node]) -> bool:
    """Sigmoid and tanh may have a fixed output scale, and whole numbers are no input for them."""
    readers = (r for node in quantized for real in graph.users(node) for r in graph.users(real))
    return any(reader.op in ("sigmoid", "tanh") for reader in readers)
