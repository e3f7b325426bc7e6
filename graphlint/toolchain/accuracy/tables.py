"""What int16 tables cost a model, measured by running it with them in place of their functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import fx

from ...analysis import once
from ...analysis.quantization import grid_of, input_grid, output_grid
from ...analysis.shrinking import refusals
from ...analysis.state import constants
from ...analysis.tally import Tally
from ...errors import Declined
from ...ir.call import Call
from ...ir.grid import Grid
from ...ir.mirror import Mirror, Node
from ...rules.tables import CoarseTable
from ...tosa.ops import Array, array
from ...tosa.wide_tables import FRACTION, INPUTS, LOWEST, as_function
from ..fx.exact import is_pointwise
from ..fx.execution import Override, Runner, as_array
from .selections import deciding
from .study import Outputs, run

#: All tables that are left as they are may cost an output this much.
_SPARE_DB = 1.5
#: The search runs about this many operators. A large model gets fewer calls, and then fewer trials.
_MOST_RUN, _MOST_TRIALS, _FEWEST_CALLS = 2**22, 32, 16


@dataclass(frozen=True, eq=False)
class Function:
    """An operator from int16 to int16, with its result for each input from -32768 on."""

    node: Node
    grids: tuple[Grid, Grid]
    values: Array
    #: Where it gives a number. Elsewhere `values` repeats the nearest such result.
    is_defined: Array

    def distance(self, table: Array) -> int | None:
        """The steps between it and a table, added up over the knots. None if it is another function's."""
        own, is_defined = self.values[:: 2**FRACTION], self.is_defined[:: 2**FRACTION]
        steps = abs(own - table[:-1])[is_defined][1:]
        return int(steps.sum()) if (steps <= 1).all() else None


@once
def functions_of(graph: Mirror) -> list[Function]:
    found = []
    for node in (n for n in graph.nodes if len(n.inputs) == 1 and is_pointwise(n)):
        before, after = input_grid(graph.operand(node)), output_grid(graph, node)
        if before and after and before.dtype == after.dtype == "int16":
            found.append(function_of(node, before, after))
    return list(filter(None, found))


def function_of(node: Node, before: Grid, after: Grid) -> Function | None:
    """None if it never gives a number."""
    inputs = torch.from_numpy(before.dequantize(np.arange(INPUTS) + LOWEST))
    args, kwargs = fx.map_arg((node.origin.args, node.origin.kwargs), lambda _: inputs)
    results = node.origin.target(*args, **kwargs).numpy()
    if not len(defined := np.flatnonzero(is_defined := ~np.isnan(results))):
        return None
    nearest = defined[np.searchsorted(defined, np.arange(INPUTS)).clip(0, len(defined) - 1)]
    with np.errstate(over="ignore"):
        values = after.quantize(results[nearest]).astype(np.int32)
    return Function(node, (before, after), values, is_defined)


def tables_for(program: Mirror, tosa: Mirror) -> list[tuple[Node, Function]]:
    """Each int16 table of a TOSA graph with its operator in a program, and each such operator with its table.

    Layers that are alike have tables within a step of each other, so the nearest pairs come first.
    """
    distances: dict[tuple[Node, Function], int | None] = {}
    for node in tosa.nodes:
        if node.op == "table" and node.dtype == "int32" and len(node.inputs) == 1:
            table = array(node.args["table"])
            distances |= {(node, own): own.distance(table) for own in functions_of(program)}
    near = {pair: steps for pair, steps in distances.items() if steps is not None}
    pairs, seen = [], set[Node | Function]()
    for pair in sorted(near, key=near.__getitem__):
        pairs += [pair] * (not seen.issuperset(pair))
        seen.update(pair)
    return pairs


def as_tabled(pairs: Sequence[tuple[Node, Function]]) -> Override:
    """Runs each of these operators as its first table computes it."""
    tabled = {
        own.node.name: (own.grids, as_function(array(table.args["table"])))
        for table, own in reversed(pairs)
    }

    def override(node: fx.Node, args: Any, kwargs: Any) -> Any:
        if node.name not in tabled:
            return NotImplemented
        (before, after), results = tabled[node.name]
        codes = before.quantize(as_array(args[0])).astype(np.int64) - LOWEST
        result = torch.as_tensor(after.dequantize(results[codes]))
        return args[0].copy_(result) if str(node.target).split(".")[1].endswith("_") else result

    return override


@dataclass
class TableCosts:
    """`programs` are quantized graphs with calls for them. A table is judged in the first that has its operator."""

    programs: Sequence[tuple[Mirror, Callable[[], Sequence[Call]]]]
    #: The float model's results for the first program's calls, if they are known.
    in_float: Outputs | None = None
    _judges: dict[int, _Judge] = field(default_factory=dict)
    #: By a table's contents: the dB with its function and with itself, or None if it costs nothing.
    _costs: dict[bytes, tuple[float, float] | None] = field(default_factory=dict)

    def coarse(self, tosa: Mirror) -> list[CoarseTable]:
        found: dict[str, CoarseTable] = {}
        for number, (program, calls) in enumerate(self.programs):
            pairs = tables_for(program, tosa)
            if fresh := [pair for pair in pairs if _contents(pair[0]) not in self._costs]:
                judge = self._judges.setdefault(
                    number, _Judge(program, calls, None if number else self.in_float)
                )
                self._costs |= judge.costs(fresh)
            for table, own in pairs:
                if cost := self._costs[_contents(table)]:
                    found.setdefault(table.name, CoarseTable(table, own.node, own.values, *cost))
        return list(found.values())


def _contents(table: Node) -> bytes:
    return bytes(table.args["table"].data)


def _error(table: Node, function: Function) -> float:
    """The largest, in steps."""
    return float(abs(as_function(array(table.args["table"])) - function.values).max())


@dataclass
class _Judge:
    program: Mirror
    find_calls: Callable[[], Sequence[Call]]
    in_float: Outputs | None
    kept: list[tuple[Node, Function]] = field(default_factory=list)

    def costs(
        self, pairs: Sequence[tuple[Node, Function]]
    ) -> dict[bytes, tuple[float, float] | None]:
        """Keeps as many tables as the spare dB allow, by halving those that do not fit."""
        keys = list(dict.fromkeys(_contents(table) for table, _ in pairs))
        if (patience := _MOST_RUN // (2 * len(self.calls) * len(self.program.nodes) + 1)) < len(
            keys
        ):
            # A group that is left whole should hold the worst ones.
            errors = {_contents(table): _error(table, own) for table, own in pairs}
            keys.sort(key=errors.__getitem__)
        costs: dict[bytes, tuple[float, float] | None] = {}

        def keep(group: Sequence[bytes]) -> None:
            own = [pair for pair in pairs if _contents(pair[0]) in group]
            exact, tabled = self.exact, self.decibels(as_tabled([*self.kept, *own]))
            worst = max(exact, key=lambda slot: exact[slot] - tabled[slot], default=None)
            if worst is not None and exact[worst] - tabled[worst] > _SPARE_DB:
                costs.update(dict.fromkeys(group, (exact[worst], tabled[worst])))
                raise Declined("they cost too much")
            self.kept += own

        return dict.fromkeys(keys) | {key: costs[key] for key, _ in refusals(keys, keep, patience)}

    @cached_property
    def calls(self) -> Sequence[Call]:
        most = max(_MOST_RUN // (_MOST_TRIALS * len(self.program.nodes)), _FEWEST_CALLS)
        return self.find_calls()[:most]

    @cached_property
    def exact(self) -> Mapping[int, float]:
        return self.decibels(None)

    @cached_property
    def unrounded(self) -> Outputs:
        if self.in_float and not deciding(self.program):
            return self.in_float
        return run(
            self.program, self.calls, Runner(self.program, override=_unrounded(self.program))
        )

    def decibels(self, override: Override | None) -> dict[int, float]:
        runner, tallies = Runner(self.program, override=override), dict[int, Tally]()
        for sides in zip(self.unrounded, run(self.program, self.calls, runner, self.unrounded)):
            for slot, (wanted, got) in enumerate(zip(*(side.with_scores() for side in sides))):
                tallies.setdefault(slot, Tally()).add([_real(wanted)], [_real(got)])
        return {slot: quality.sqnr for slot, tally in tallies.items() if (quality := tally.quality)}


def _real(value: Any) -> Any:
    return as_array(
        value.float() if getattr(value, "dtype", None) in (torch.int8, torch.int16) else value
    )


def _unrounded(graph: Mirror) -> Override:
    """Stands in for the float model: no activation is rounded, and each weight is moved within its step."""
    stored, random = constants(graph), torch.Generator().manual_seed(0)
    weights: dict[str, Any] = {}

    def override(node: fx.Node, args: Any, kwargs: Any) -> Any:
        own = graph.by_name.get(node.name)
        grid = grid_of(own) if own else None
        if own and own.op == "dequantize" and own.name in stored and args[0].dtype == torch.int8:
            if own.name not in weights:
                step = node.target(torch.ones_like(args[0]), *args[1:], **kwargs)
                step = step - node.target(torch.zeros_like(args[0]), *args[1:], **kwargs)
                noise = (torch.rand(step.shape, generator=random) - 0.5) * (step.numel() > 1)
                weights[own.name] = node.target(*args, **kwargs) + step * noise
            return weights[own.name]
        if not own or not grid or own.name in stored or not args[0].is_floating_point():
            return NotImplemented
        if own.op == "dequantize":
            return (args[0] - grid.zero_point) * grid.scale
        is_read_back = all(user.op == "dequantize" for user in graph.users(own))
        return args[0] / grid.scale + grid.zero_point if is_read_back else NotImplemented

    return override
