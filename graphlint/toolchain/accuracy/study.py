"""How far a quantized program is from the float one, and which roundings cause that."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import fx

from ...analysis.quantization import grid_of
from ...analysis.roundings import Rounding, is_at_minimum, masked_scores, roundings
from ...analysis.state import constants, mutated, mutated_buffers
from ...analysis.tally import Tally, decibels
from ...compat.internals import tree_leaves
from ...findings import Quality
from ...ir.call import Call
from ...ir.mirror import Mirror, Node
from ...ir.selection import Selection, paired_scores
from ...progress import counted
from ...rules.accuracy import Culprit
from ..fx.execution import Runner, as_array, dequantized_weights
from .parts import joined_parts
from .recording import spread
from .selections import Selecting, deciding, makes_selections
from .weights import original_of

#: An activation's roundings, or the dequantize nodes of one stored weight.
Site = Rounding | tuple[Node, ...]
Outputs = list["Result"]

#: The search for culprits runs the model many times, so on few calls: without state, and with it.
_SEARCHED, _SEARCHED_IN_A_ROW = 3, 64
MIN_SHARE = 0.05
_FEW_LEVELS = {"int8": 64, "int16": 256}


class Result(list[Any]):
    """One call's outputs, with the selections that were made on the way."""

    selections: Sequence[Selection] = ()
    #: The floats that its boolean and integer outputs are made from.
    deciding: Sequence[Any] = ()

    def with_scores(self) -> list[Any]:
        return [
            *self,
            *self.deciding,
            *(torch.from_numpy(selection.scores) for selection in self.selections),
        ]


def run(
    mirror: Mirror, calls: Sequence[Call], runner: Runner, leader: Outputs | None = None
) -> Outputs:
    """With a `leader`, selections pick what they picked there."""
    outputs = []
    runner.watched = {*runner.watched, *deciding(mirror)}
    for number, call in enumerate(counted(calls, "call")):
        runner.start_from(getattr(call, "state", None) or {})
        outputs.append(
            recorded(mirror, partial(runner.outputs, call), leader[number] if leader else None)
        )
        outputs[-1].deciding = [runner.seen[name] for name in deciding(mirror)]
    return outputs


def recorded(mirror: Mirror, call: Callable[[], Any], leader: Result | None = None) -> Result:
    selecting = Selecting(None if leader is None else leader.selections)
    with selecting if makes_selections(mirror) else nullcontext():
        result = Result(tree_leaves(call()))
    result.selections = selecting.made
    return result


class Original:
    """The float program, and its results for some calls in a row."""

    def __init__(
        self, mirror: Mirror, calls: Sequence[Call], outputs: Outputs | None = None
    ) -> None:
        self.mirror, self.calls = mirror, calls
        runner = Runner(mirror)
        self.first_state = {target: value.clone() for target, value in runner.state.items()}
        self.tensors = [
            v
            for v in runner.values.values()
            if isinstance(v, torch.Tensor) and v.is_floating_point()
        ]
        self.outputs = run(mirror, self.calls, runner) if outputs is None else outputs


class Study:
    def __init__(self, original: Original, mirror: Mirror) -> None:
        self.original, self.mirror = original, mirror
        self._errors: dict[frozenset[Site], float] = {}
        self._dequantized: dict[str, torch.Tensor] = {}

    @cached_property
    def _tallies(self) -> tuple[Tally, Tally]:
        """Of the outputs, and of what decides those that are no floats."""
        tally, decisions = (Tally(bool(mutated_buffers(self.mirror))) for _ in range(2))
        floats = self.original.outputs
        for wanted, got in zip(
            floats, run(self.mirror, self.original.calls, self._runner(None), floats)
        ):
            own, led = paired_scores(got.selections, wanted.selections)
            self._add(tally, wanted, got, (led, own))
            before, after = (list(map(as_array, side.deciding)) for side in (wanted, got))
            if [value.shape for value in before] == [value.shape for value in after]:
                decisions.add([], [], scores=(before, after))
        return tally, decisions

    def _add(self, tally: Tally, wanted: Call, got: Call, scores: Any = ((), ())) -> None:
        arrays = list(map(as_array, wanted)), list(map(as_array, got))
        tally.add(*arrays, scores=scores, parts=joined_parts(self.original.mirror))

    @property
    def tally(self) -> Tally:
        return min(self._tallies, key=lambda t: t.quality.sqnr if t.quality else math.inf)

    @cached_property
    def quality(self) -> Quality | None:
        return self.tally.quality

    @property
    def quality_of_decisions(self) -> Quality | None:
        """A `.pte` does not show these floats, so they are only measured here."""
        return self._tallies[1].quality

    @cached_property
    def calls(self) -> Sequence[Call]:
        """Those that are searched. With state, they lead up to the end of the worst stretch."""
        calls = self.original.calls
        if not mutated(self.mirror):
            return [calls[index] for index in spread(len(calls), _SEARCHED)]
        end = self.quality.stretch[1] if self.quality and self.quality.stretch else len(calls)
        return calls[max(end - _SEARCHED_IN_A_ROW, 0) : end]

    @property
    def sqnr(self) -> float:
        return self.quality.sqnr if self.quality else -math.inf

    @cached_property
    def weights(self) -> dict[tuple[Node, ...], torch.Tensor]:
        graph, found = self.mirror, {}
        stored = [
            n
            for n in graph.nodes
            if n.op == "input" and n.name in constants(graph) and n.dtype in _FEW_LEVELS
        ]
        readers = [
            tuple(user for user in graph.users(node) if user.op == "dequantize") for node in stored
        ]
        runner = self._runner(
            None, {name for site in readers for n in site[:1] for name in (n.name, *n.inputs)}
        )
        run(graph, self.calls[:1], runner)
        for site in filter(None, readers):
            rounded, grid = runner.seen[site[0].name], grid_of(site[0])
            step = torch.tensor(grid.scale) if grid else runner.seen[site[0].inputs[1]]
            shape = [
                -1 if not grid and a == site[0].args["axis"] else 1 for a in range(rounded.dim())
            ]
            if (
                exact := original_of(rounded, step.reshape(shape), self.original.tensors)
            ) is not None:
                found[site] = exact
        return found

    @cached_property
    def sites(self) -> list[Site]:
        return [*roundings(self.mirror), *self.weights]

    def error(self, sites: Collection[Site]) -> float:
        """The power of the outputs' error, against their signal's, when only these are rounded."""
        if (key := frozenset(sites)) not in self._errors:
            exact, tally = self._unrounded[0], Tally()
            for wanted, got in zip(exact, run(self.mirror, self.calls, self._runner(key), exact)):
                self._add(tally, wanted.with_scores(), got.with_scores())
            self._errors[key] = 10 ** (-quality.sqnr / 10) if (quality := tally.quality) else 0.0
        return self._errors[key]

    def with_only(self, quantize_nodes: Collection[str]) -> float:
        chosen = [
            r for r in roundings(self.mirror) if any(n.name in quantize_nodes for n in r.nodes)
        ]
        return self._as_measured(self.error(chosen))

    def with_all_but(self, spared: Collection[Rounding]) -> float:
        return self._as_measured(self.error([site for site in self.sites if site not in spared]))

    def _as_measured(self, error: float) -> float:
        """The search sees fewer calls than the measurement, and maybe louder ones."""
        return self.sqnr + decibels(error) - decibels(self.error(self.sites))

    def worst_roundings(self, least: float) -> list[Rounding]:
        return [site for site, _ in self.ranked(least) if isinstance(site, Rounding)]

    def ranked(self, least: float) -> list[tuple[Site, float]]:
        """Halve the sites, and look no further into a half whose error is below a share of the whole."""
        whole, waiting, found = max(self.error(self.sites), 1e-30), [self.sites], []
        while waiting:
            group = waiting.pop()
            if len(group) > 1:
                halves = group[: len(group) // 2], group[len(group) // 2 :]
                waiting += [half for half in halves if self.error(half) >= least * whole]
            else:
                found += [(site, self.error([site])) for site in group]
        # Alone, a rounding can do more harm than all together: a variance of 0 that nothing clamps.
        total = max(whole, sum(min(error, whole) for _, error in found))
        found.sort(key=lambda pair: -pair[1])
        return [(site, min(error, whole) / total) for site, error in found]

    def culprits(self) -> list[Culprit]:
        graph, found = self.mirror, []
        for site, share in self.ranked(MIN_SHARE) or self.ranked(MIN_SHARE / 4):
            if isinstance(site, Rounding):
                found.append(Culprit(graph.operand(site.nodes[0]), False, share, self._cause(site)))
            else:
                found.append(
                    Culprit(
                        (graph.users(site[0]) or site)[0], True, share, self._weight_cause(site)
                    )
                )
        return found

    def starved(self) -> list[tuple[Node, float]]:
        floored = [r for r in roundings(self.mirror) if is_at_minimum(r.grid)]
        levels = {r: float(self._values(r).abs().max()) * 2 / r.grid.scale for r in floored}
        return [
            (r.nodes[0], used) for r, used in levels.items() if 0 < used < _FEW_LEVELS[r.grid.dtype]
        ]

    def profile(self) -> list[tuple[str, float]]:
        """Each tensor's dB in the quantized program, in program order."""
        graph = self.mirror
        tensors = [
            graph.operand(r.nodes[0])
            for r in roundings(graph)
            if r.nodes[0].name not in constants(graph)
        ]
        runner = self._runner(None, {node.name for node in tensors})
        run(graph, self.calls, runner)
        points = []
        for node in tensors:
            tally = Tally()
            tally.add(*([as_array(side[node.name])] for side in (self._unrounded[1], runner.seen)))
            name = f"{node.source.module if node.source else ''} {node.op}".strip()
            points += [(name, tally.quality.sqnr)] if tally.quality else []
        return points

    @cached_property
    def _unrounded(self) -> tuple[Outputs, dict[str, Any]]:
        runner = self._runner(
            (), {node.inputs[0] for r in roundings(self.mirror) for node in r.nodes}
        )
        return run(self.mirror, self.calls, runner), runner.seen

    def forget_weights(self) -> None:
        """Dequantized, they take four times their size."""
        self._dequantized.clear()

    def _values(self, rounding: Rounding) -> torch.Tensor:
        seen = self._unrounded[1]
        return (
            torch.cat([seen[node.inputs[0]].flatten() for node in rounding.nodes])
            .double()
            .nan_to_num()
        )

    def _cause(self, rounding: Rounding) -> str:
        grid, values = rounding.grid, self._values(rounding)
        peaks = [float(self._unrounded[1][n.inputs[0]].abs().max()) for n in rounding.nodes]
        peak, typical = float(values.abs().max()), float(values.abs().median())
        names, step = (
            {node.name for node in rounding.nodes},
            f"a quantization step of {grid.scale:.3g}",
        )
        masked = {
            n
            for m, scores, _ in masked_scores(self.mirror)
            for n in (*scores.inputs, *(u.name for u in self.mirror.users(m)))
        }
        if names & masked:
            return f"a mask of about {grid.low:.3g} widens the range, which gives {step}"
        if is_at_minimum(grid) and 2 * peak / grid.scale < _FEW_LEVELS[grid.dtype]:
            return f"the observer's smallest scale, {grid.scale:.3g}, is coarse for values up to {peak:.3g}"
        if float((values - values.clamp(grid.low, grid.high)).square().mean()) > grid.scale**2 / 12:
            return f"clipping: values reach {peak:.3g}, and the range is {grid.low:.3g} to {grid.high:.3g}"
        if min(peaks) < max(grid.high, -grid.low) / 8:
            return f"a scale shared with a larger tensor: values up to {min(peaks):.3g} get {step}"
        if peak > 12 * typical:
            return f"outliers up to {peak:.3g} widen the range to {step}, while half the values are below {typical:.3g}"
        return f"rounding to {step}, which later layers magnify"

    def _weight_cause(self, site: tuple[Node, ...]) -> str:
        grid = grid_of(site[0])
        if grid and is_at_minimum(grid):
            return f"the observer's smallest scale, {grid.scale:.3g}"
        return "a shared scale for all channels" if grid else "outliers among a channel's weights"

    def _runner(self, rounded: Collection[Site] | None, watched: Collection[str] = ()) -> Runner:
        """A runner in which only the sites in `rounded` round, or all of them."""
        idle = [] if rounded is None else [site for site in self.sites if site not in rounded]
        passing = {node.name for site in idle if isinstance(site, Rounding) for node in site.nodes}
        exact = {n.name: self.weights[s] for s in idle if not isinstance(s, Rounding) for n in s}

        def override(node: fx.Node, args: Any, kwargs: Any) -> Any:
            if node.name in passing or (node.args and getattr(node.args[0], "name", "") in passing):
                return args[0] if node.name in passing else args[0].clone()
            if node.name in exact or node.name not in dequantized_weights(self.mirror):
                return exact.get(node.name, NotImplemented)
            if node.name not in self._dequantized:
                self._dequantized[node.name] = node.target(*args, **kwargs)
            return self._dequantized[node.name]

        runner = Runner(self.mirror, watched, override)
        runner.start_from(self.original.first_state)
        return runner
