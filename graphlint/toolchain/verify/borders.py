"""Pairing the quantized tensors of two programs in one call. Such a tensor is called a border here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...analysis.quantization import grid_of
from ...ir.difference import Difference
from ...ir.mirror import Mirror, Node
from ...ir.operators import FUSED
from ...tosa.ops import Array
from ..fx.execution import as_array
from .matching import Expected, Layout, Match
from .programs import Trace

_MOVES = "permute", "reshape", "identity"
_GLUE = "quantize", "dequantize", "getitem", "input"
#: How many tensors are tried that only their mean speaks for.
_GUESSES = 8


@dataclass
class _Missed:
    node: Node
    wanted: Expected
    #: The later tensors that come from the same operator, or from the same operands.
    counterparts: list[str]


class Borders:
    """A pass may fuse a border away, or split an operator in two. But where both programs have a
    tensor left over from the same operator, they compute different things.
    """

    def __init__(self, earlier: Mirror, trace: Trace) -> None:
        self.earlier, self.later = earlier, trace.graph.by_name if trace.graph else {}
        self.values = {n: as_array(v) for n, v in trace.values.items() if hasattr(v, "dtype")}
        self.kinds: dict[Any, list[str]] = {}
        self._marked: dict[Any, list[str]] = {}
        self._turn = {name: at for at, name in enumerate(self.values)}
        for name, array in self.values.items():
            self.kinds.setdefault(_kind(array), []).append(name)
            self._marked.setdefault((_kind(array), self._mark(name)), []).append(name)
        inputs = zip(earlier.user_inputs, trace.graph.user_inputs if trace.graph else ())
        #: The later tensor of each border that was found, moves aside.
        self.found = {old.name: new.name for old, new in inputs}
        self.claimed = set(self.found.values())
        self.missed: dict[str, _Missed] = {}
        self._means: dict[str, float] = {}

    def find(self, node: Node, wanted: Expected) -> tuple[Match | None, bool]:
        """The later tensor for a border, and whether more than its values speaks for it."""
        alike, hinted = self.kinds.get(_kind(wanted.own), []), self._hinted(node, wanted.own)
        match = wanted.best_of((name, self._value(name)) for name in hinted)
        is_sure = match is not None
        if not match or match.excess:
            mean = float(wanted.own.mean(dtype=float))
            others = sorted(set(alike) - set(hinted), key=lambda n: (abs(self._mean(n) - mean), n))
            guesses = ((n, self._value(n)) for n in others[: 1 if match else _GUESSES])
            guess = wanted.best_of(guesses)
            if guess and (not match or guess.excess < match.excess):
                match, is_sure = guess, not guess.excess
        if match:
            self._claim(node, match.name)
        else:
            self.missed[node.name] = _Missed(node, wanted, self._counterparts(node, alike))
        return match, is_sure

    def find_twin(self, node: Node, own: Array) -> Match | None:
        """The same for a border whose likeliest tensor has its very bits, as most do."""
        for name in self._hinted(node, own)[:1]:
            if np.array_equal(self._value(name).reshape(own.shape), own):
                self._claim(node, name)
                return Match(name, Layout([own.size], [0], own.shape), own, 0.0)
        return None

    def _hinted(self, node: Node, own: Array) -> list[str]:
        kind = _kind(own)
        names = {name for mark in self._marks(node) for name in self._marked.get((kind, mark), ())}
        if node.name in self.values and _kind(self.values[node.name]) == kind:
            names.add(node.name)
        return sorted(names, key=lambda n: (n != node.name, self._root(n) in self.claimed, self._turn[n]))  # fmt: skip

    def _claim(self, node: Node, name: str) -> None:
        self.found[node.name] = self._root(name)
        self.claimed.add(self.found[node.name])

    def leftovers(self) -> Iterator[tuple[Node, Match, Expected]]:
        """The borders whose counterparts hold other values, not just in another order."""
        for missed in self.missed.values():
            missed.counterparts = [n for n in missed.counterparts if n not in self.claimed]
        moved = {
            (missed.node.name, name)
            for missed in self.missed.values()
            for name in missed.counterparts
            if missed.wanted.has_the_values_of(self._value(name))
        }
        explained = {name for pair in moved for name in pair}
        for missed in self.missed.values():
            left = [name for name in missed.counterparts if name not in explained]
            if left and missed.node.op == "quantize" and missed.node.name not in explained:
                layout = next(missed.wanted.layouts(theirs := self._value(left[-1])))
                yield missed.node, Match(left[-1], layout, layout.arranged(theirs), np.inf), missed.wanted  # fmt: skip

    def first_wrong(self) -> tuple[Node, Difference] | None:
        for node, match, wanted in self.leftovers():
            if found := wanted.against(match.values):
                return node, replace(found, unit="steps")
        return None

    def culprit(self, node: Node) -> Node:
        """The operator at which a wrong value first shows."""
        region = self._region(node, self.found)
        suspects = [m.node for m in self.missed.values() if m.node in region and m.counterparts]
        floats = [m.node for m in self.missed.values() if m.node in region and m.node.is_float]
        node = next(iter(suspects or floats), node)
        while node.inputs and node.op in _GLUE:
            node = self.earlier.operand(node)
        layer = self.earlier.operand(node) if node.op in FUSED and node.inputs else node
        return node if layer.op in _GLUE or layer.name in self.found else layer

    def _region(self, node: Node, borders: Any) -> set[Node]:
        """What computes a value from the nearest of some borders."""
        region, waiting = {node}, [node]
        while waiting:
            fresh = set(self.earlier.operands(waiting.pop())) - region
            fresh = {source for source in fresh if source.name not in borders}
            region |= fresh
            waiting += fresh
        return region

    def _marks(self, node: Node) -> set[Any]:
        """What passes keep of the operator before a border."""
        if node.op != "quantize":
            return {node.source} - {None}
        region = self._region(node, _Quantized(self.earlier))
        own = (n.marks.lineage for n in region if n.op not in ("dequantize", "input"))
        return {grid_of(node), *own} - {None}

    def _mark(self, name: str) -> Any:
        node = self.later.get(name)
        if node is None or node.op == "quantize":
            return node and grid_of(node)
        return node.source if node.is_float else node.marks.lineage

    def _counterparts(self, node: Node, alike: list[str]) -> list[str]:
        if not self.later:
            return [name for name in alike if name == node.name]
        marks, region = self._marks(node), self._region(node, self.found)
        read = {self.found[name] for n in region for name in n.inputs if name in self.found}

        def stands_for_it(name: str) -> bool:
            mark = self._mark(name)
            if mark is not None and mark not in marks:
                return False
            # Many tensors share a grid, and some have lost their mark.
            return isinstance(mark, str) or bool(set() < set(self._read_by(name)) <= read)

        roots = (name for name in alike if name in self.later and self._root(name) == name)
        return [name for name in roots if name not in self.claimed and stands_for_it(name)]

    def _read_by(self, name: str) -> Iterator[str]:
        """The nearest claimed tensors that a later one is computed from."""
        seen, waiting = set(), list(self.later[name].inputs)
        while waiting:
            source = waiting.pop()
            if source in self.claimed:
                yield source
            elif source not in seen:
                seen.add(source)
                waiting += self.later[source].inputs

    def _root(self, name: str) -> str:
        """A tensor's transposes and views are the same tensor."""
        while name in self.later and self.later[name].op in _MOVES and self.later[name].inputs:
            name = self.later[name].inputs[0]
        return name

    def _value(self, name: str) -> Array:
        return np.asarray(self.values[name])

    def _mean(self, name: str) -> float:
        if name not in self._means:
            self._means[name] = float(self._value(name).mean(dtype=float))
        return self._means[name]


@dataclass
class _Quantized:
    graph: Mirror

    def __contains__(self, name: str) -> bool:
        return self.graph[name].op == "quantize"


def _kind(array: Array) -> Any:
    return array.size, "float" if array.dtype.kind == "f" else array.dtype
