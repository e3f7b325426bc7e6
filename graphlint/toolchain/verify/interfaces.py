"""Comparing fx programs across a pass that takes the conversions off their inputs or outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ...analysis.quantization import grid_of, output_grid
from ...errors import Declined
from ...ir.call import Call
from ...ir.mirror import Mirror
from ..fx.inputs import Inputs
from ..fx.reader import mirror_of
from ..fx.rebuilding import adapted
from .comparison import Comparison
from .coverage import covering
from .programs import FxProgram, Trace


def require_alike(
    earlier: Mirror, later: Mirror, inputs: Inputs, state: Mapping[str, Any] | None = None
) -> FxProgram:
    """Gives the later program as it has run. Raises Differs, or Declined where that cannot be decided."""
    program, calls = FxProgram(later, state or {}), covering(earlier, inputs).calls
    old, new = earlier.user_inputs, later.user_inputs
    if len(old) != len(new) or not all(_takes(b.shape, a.shape) for a, b in zip(old, new)):
        raise Declined("a pass has changed the program's inputs")
    grids = [
        output_grid(earlier, a) if a.is_float != b.is_float else None for a, b in zip(old, new)
    ]
    results = [node for _, spec, node in earlier.slots if not spec.is_mutation]

    def converted(calls: Sequence[Call]) -> list[Call]:
        return [
            [
                _typed(adapted(value, grid), node.dtype) if a.dtype != node.dtype else value
                for value, grid, a, node in zip(call, grids, old, new)
            ]
            for call in calls
        ]

    def traces(calls: Sequence[Call], floats: bool) -> Iterator[Trace]:
        for call, trace in zip(given := converted(calls), program(given, floats)):
            values = trace.values | {node.name: value for node, value in zip(new, call)}
            outputs = trace.outputs
            if len(outputs) == len(results):
                outputs = list(map(_dequantized, outputs, results))
            yield replace(trace, values=values, outputs=outputs)

    Comparison(earlier, traces, state=state or {}).require_alike(calls)
    if any(grids):
        inputs.remember(converted(calls))
    return program


def _takes(new: Any, old: Any) -> bool:
    """Symbols get new names when a program is traced again, so any symbol takes any size."""
    if new is None or old is None:
        return new is old
    return len(new) == len(old) and all(a == b or not isinstance(a, int) for a, b in zip(new, old))


def _typed(value: Any, dtype: str | None) -> Any:
    return value.to(getattr(torch, dtype)) if dtype and isinstance(value, torch.Tensor) else value


def _dequantized(value: Any, node: Any) -> Any:
    grid = grid_of(node) if node.op == "dequantize" else None
    is_integer = hasattr(value, "is_floating_point") and not value.is_floating_point()
    return (value.float() - grid.zero_point) * grid.scale if grid and is_integer else value


def require_same(earlier: Mirror, inputs: Inputs, later: Any) -> None:
    """The same for a program or a module, on calls that must reach all of the earlier program."""
    require_alike(earlier, mirror_of(later, name=earlier.name), inputs)
    covering(earlier, inputs).require_whole()
