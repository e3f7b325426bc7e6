"""How far a quantized program is from the float one, and which roundings cause that."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import fx

from ...analysis.quantization import grid_of
from ...analysis.roundings import Rounding, is_at_minimum, masked_scores, roundings
from ...analysis.scoring import Scorer
from ...analysis.state import constants, mutated, mutated_buffers
from ...analysis.tally import Tally, decibels
from ...compat.internals import tree_leaves
from ...findings import Quality, Score
from ...ir.call import Call
from ...ir.mirror import Mirror, Node
from ...ir.selection import Selection, paired_scores
from ...progress import counted
from ...rules.accuracy import Culprit
from ..fx.execution import Runner, as_array, dequantized_weights
from . import causes
from .causes import FEW_LEVELS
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
        self, mirror: Mirror, calls: Sequence[Call], outputs: Outputs | None = None,
        scorer: Callable[[], Scorer | None] = lambda: None,
    ) -> None:  # fmt: skip
        self.mirror, self.calls, self.scorer = mirror, calls, scorer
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
        #: Where tuning has moved them: each layer's weight and bias in the float model.
        self.untuned: Mapping[str, Sequence[torch.Tensor]] = {}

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
        return (own := self.tally.quality) and replace(own, score=self._score)

    @property
    def _score(self) -> Score | None:
        """With the picks that it makes itself."""
        if not (scorer := self.original.scorer()):
            return None
        results = run(self.mirror, self.original.calls, self._runner(None))
        for sides in zip(self.original.outputs, results):
            scorer.add(*(list(map(as_array, side)) for side in sides))
        return scorer.score()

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
    def _untuned(self) -> dict[str, torch.Tensor]:
        """By the nodes that dequantize them."""
        layers = (node for node in self.mirror.nodes if node.name in self.untuned)
        return {
            n: t for layer in layers for n, t in zip(layer.inputs[1:], self.untuned[layer.name])
        }

    @cached_property
    def weights(self) -> dict[tuple[Node, ...], torch.Tensor]:
        graph, found = self.mirror, dict[tuple[Node, ...], torch.Tensor]()
        stored = [
            n
            for n in graph.nodes
            if n.op == "input" and n.name in constants(graph) and n.dtype in FEW_LEVELS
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
            exact = self._untuned.get(site[0].name)
            if exact is None:
                exact = original_of(rounded, step.reshape(shape), self.original.tensors)
            found |= {} if exact is None else {site: exact}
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

    def _as_measured(self, error: float) -> float:
        """The search sees fewer calls than the measurement, and maybe louder ones."""
        return self.sqnr + decibels(error) - decibels(self.error(self.sites))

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
                node = graph.operand(site.nodes[0])
            else:
                node = (graph.users(site[0]) or site)[0]
            found.append(Culprit(node, not isinstance(site, Rounding), share, self._cause(site)))
        return found

    def starved(self) -> list[tuple[Node, float]]:
        floored = (r for r in roundings(self.mirror) if is_at_minimum(r.grid))
        peaks = {r: max(float(self._unrounded[1][n.inputs[0]].nan_to_num().abs().max()) for n in r.nodes) for r in floored}  # fmt: skip
        levels = {r: peak * 2 / r.grid.scale for r, peak in peaks.items()}
        return [(r.nodes[0], n) for r, n in levels.items() if 0 < n < FEW_LEVELS[r.grid.dtype]]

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
            tally.add([as_array(self._unrounded[1][node.name])], [as_array(runner.seen[node.name])])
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

    def _values(self, rounding: Rounding) -> list[torch.Tensor]:
        """Of each tensor that is first rounded there, over the searched calls."""
        graph, names = self.mirror, list(dict.fromkeys(node.inputs[0] for node in rounding.first))
        runner = self._runner((), names)
        seen = []
        for call in self.calls:
            run(graph, [call], runner)
            seen.append([runner.seen[name].flatten() for name in names])
        return [torch.cat(values).float().nan_to_num() for values in zip(*seen)]

    def _cause(self, site: Site) -> str:
        if not isinstance(site, Rounding):
            return causes.of_weight(grid_of(site[0]), self.weights[site])
        masked = {
            n
            for m, scores, _ in masked_scores(self.mirror)
            for n in (*scores.inputs, *(u.name for u in self.mirror.users(m)))
        }
        is_masked = any(node.name in masked for node in site.nodes)
        return causes.of_activation(site.grid, self._values(site), is_masked)

    def _runner(self, rounded: Collection[Site] | None, watched: Collection[str] = ()) -> Runner:
        """A runner in which only the sites in `rounded` round, or all of them."""
        idle = [] if rounded is None else [site for site in self.sites if site not in rounded]
        passing = {node.name for site in idle if isinstance(site, Rounding) for node in site.nodes}
        exact = {n.name: self.weights[s] for s in idle if not isinstance(s, Rounding) for n in s}
        # A corrected bias goes with its layer's rounded weights.
        spared = (user for name in exact for user in self.mirror.users(self.mirror[name]))
        exact |= {
            n: self._untuned[n] for user in spared for n in user.inputs[2:] if n in self._untuned
        }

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
