"""What a program should compute, and how far honest rounding may take a lowering from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from ...analysis.quantization import grid_of
from ...analysis.state import mutated
from ...ir.grid import Grid
from ...ir.mirror import Mirror, Ref
from ...ir.operators import canonical
from ..fx.execution import Inputs, Override, Runner, saved_inputs, seeded_inputs
from ..fx.reader import target_name

#: An output may differ by this many steps, plus a multiple of what rounding noise does to it.
BASE_STEPS = 2.0
NOISE_MULTIPLE = 3.0
NOISY_RUNS = 3
#: One step of a float output, as a share of its largest value.
FLOAT_STEP = 1e-3
SEEDED_CALLS = 2
STATEFUL_CALLS = 4


@dataclass
class Expectation:
    """A program's outputs over several calls in a row, and how far honest rounding moves each."""

    mirror: Mirror
    calls: list[Inputs]
    outputs: list[list[Any]]
    steps: list[float]
    tolerances: list[float]

    def difference(self, outputs: Sequence[Sequence[Any]]) -> str | None:
        for call, (wanted, got) in enumerate(zip(self.outputs, outputs)):
            if len(wanted) != len(got):
                return f"there are {len(got)} outputs instead of {len(wanted)}"
            for slot, (step, tolerance) in enumerate(zip(self.steps, self.tolerances)):
                off = _distance(wanted[slot], got[slot]) / step
                if off > tolerance:
                    amount = "in its size" if math.isinf(off) else f"by {off:.0f} steps"
                    return f"output {slot} differs {amount} on call {call + 1}; rounding explains {tolerance:.0f}"
        return None


def _distance(wanted: Any, got: Any) -> float:
    if not isinstance(wanted, torch.Tensor):
        return 0.0 if wanted == got else math.inf
    if wanted.shape != got.shape:
        return math.inf
    gaps = (wanted.double() - got.double()).abs()[wanted.isfinite()].nan_to_num(nan=1e30)
    return float(gaps.max()) if gaps.numel() else 0.0


def expectation(mirror: Mirror, calls: Sequence[Inputs] | None = None) -> Expectation:
    if calls is None:
        count = STATEFUL_CALLS if mutated(mirror) else SEEDED_CALLS
        calls = [
            *filter(None, [saved_inputs(mirror)]),
            *(seeded_inputs(mirror, "normal", s) for s in range(count)),
        ]
    outputs = run_calls(mirror, calls)
    results = [
        value for spec, value in zip(mirror.output_specs, mirror.outputs) if not spec.is_mutation
    ]
    steps = [
        _step(mirror, value, [call[slot] for call in outputs]) for slot, value in enumerate(results)
    ]
    noisy = [run_calls(mirror, calls, _noisy_rounding(seed)) for seed in range(NOISY_RUNS)]
    tolerances = []
    for slot, step in enumerate(steps):
        noise = max(_distance(a[slot], b[slot]) for run in noisy for a, b in zip(outputs, run))
        exact = getattr(outputs[0][slot], "dtype", None) in (torch.bool, torch.int32, torch.int64)
        tolerances.append((0.0 if exact else BASE_STEPS) + NOISE_MULTIPLE * noise / step)
    return Expectation(mirror, list(calls), outputs, steps, tolerances)


def run_calls(
    mirror: Mirror,
    calls: Sequence[Inputs],
    override: Override | None = None,
    weights_of: Any = None,
) -> list[list[Any]]:
    """Inputs are bound by position, since passes rename them."""
    runner = Runner(mirror, override=override, weights_of=weights_of)
    names = [node.name for node in mirror.user_inputs]
    return [runner.call(dict(zip(names, inputs.values()))) for inputs in calls]


def _step(mirror: Mirror, value: Any, results: Sequence[Any]) -> float:
    node = mirror[value.name] if isinstance(value, Ref) else None
    if node is None or not node.is_float:
        return 1.0
    grid: Grid | None = grid_of(node)
    largest = max(float(r.nan_to_num(0, 0, 0).abs().max()) if r.numel() else 0.0 for r in results)
    return grid.scale if grid else max(largest * FLOAT_STEP, 1e-12)


def _noisy_rounding(seed: int) -> Override:
    """Shift every value by up to half a step before it is rounded, as another honest kernel might."""
    random = torch.Generator().manual_seed(seed)

    def override(node: fx.Node, args: Any, kwargs: Any) -> Any:
        name = target_name(node.target)
        source = node.args[0] if node.args else None
        if (
            canonical(name) != "quantize"
            or "per_tensor" not in name
            or getattr(source, "op", "") == "placeholder"
        ):
            return NotImplemented
        noise = (torch.rand(args[0].shape, generator=random) - 0.5) * 1.001 * args[1]
        return node.target(args[0] + noise.to(args[0].dtype), *args[1:], **kwargs)

    return override
