"""The first operators of a TOSA graph whose results another program lacks, and the tensors that they read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from ..analysis.state import constants
from ..errors import Declined
from ..integers.fingerprints import Algebra, Fingerprints
from ..integers.forcing import Forced, Placing
from ..integers.kinds import CONSTANT
from ..integers.primitives import Array, Values
from ..integers.rules import RULES
from ..ir.mirror import Mirror, Node
from ..ir.operators import DATA_MOVEMENT, ELEMENTWISE
from . import interpreter
from .ops import dims
from .probes import hints
from .proof import as_booleans, on_fingerprints, unknowns
from .windows import is_wide

#: Gets a program's tensors in an order that never changes, and gives what is used in their place.
Hook = Callable[[Values], Values]
#: Of a larger graph's elements, only about this many are compared.
_SAMPLES = 2**24
_MOST_SUSPECTS = 4


class Program(Protocol):
    """It has a TOSA graph's inputs and outputs."""

    def on_values(self, inputs: Sequence[Array], hook: Hook) -> Sequence[Array] | None:
        """None where it has no defined result."""

    def on_fingerprints(
        self, algebra: Algebra, inputs: Sequence[Values], hook: Hook
    ) -> Sequence[Values]: ...


class Graph(NamedTuple):
    mirror: Mirror

    def on_values(self, inputs: Sequence[Array], hook: Hook) -> Sequence[Array] | None:
        return interpreter.run(self.mirror, inputs, adjust=lambda _, values: hook(values))

    def on_fingerprints(self, _: Algebra, inputs: Sequence[Values], hook: Hook) -> Sequence[Values]:
        return on_fingerprints(self.mirror, inputs, lambda _, values: hook(values))


@dataclass
class Suspect:
    """`node` is computed from `leaves`, which both programs have.

    None stands for the whole graph, whose right elements may end up in wrong places.
    """

    node: Node | None
    leaves: list[Node]
    forced: Forced
    #: Where forced values go: into the inputs, and into the tensors of each program in turn.
    in_inputs: list[Placing | None]
    in_programs: tuple[list[Placing | None], ...] = field(default_factory=lambda: ([], []))


# Products modulo the prime wrap in int64 by design.
@np.errstate(over="ignore", invalid="ignore")
def suspects(mirror: Mirror, other: Program) -> list[Suspect]:
    """Raises Declined where the graph itself has no fingerprints."""
    runs = [_Runs(mirror, other, Algebra(RULES, fuses)) for fuses in (False, True)]
    shared, own = max(((own.shared(), own) for own in runs), key=lambda pair: len(pair[0]))
    firsts: dict[Node | None, list[Node]] = dict(islice(_firsts(mirror, shared), _MOST_SUSPECTS))
    return own.placed(firsts | {None: list(mirror.user_inputs)} if mirror.user_inputs else firsts)


class _Runs:
    def __init__(self, mirror: Mirror, other: Program, algebra: Algebra) -> None:
        self.mirror, self.other, self.algebra = mirror, other, algebra
        self.inputs = unknowns(algebra, mirror)

    def shared(self) -> set[Node]:
        """The tensors of the graph whose elements all occur in the other program."""
        one_in = sum(math.prod(dims(n)) for n in self.mirror.nodes if n.inputs) // _SAMPLES + 1
        own, theirs = list[Array](), [np.zeros(0, np.int64)]

        def sampling(samples: list[Array]) -> Callable[[Values], None]:
            return lambda values: samples.append(_sample(values, one_in))

        self._run(Graph(self.mirror), sampling(own))
        self._run(self.other, sampling(theirs))
        known = np.append(np.unique(np.concatenate(theirs)), -1)
        return {
            node for node, sample in zip(self.mirror.nodes, own)
            if sample.size and (known[np.searchsorted(known[:-1], sample)] == sample).all()
        }  # fmt: skip

    def placed(self, firsts: dict[Node | None, list[Node]]) -> list[Suspect]:
        mirror, nodes = self.mirror, iter(self.mirror.nodes)
        kept: dict[Node, Values] = {leaf: None for leaves in firsts.values() for leaf in leaves}

        def keep(values: Values) -> None:
            if (node := next(nodes)) in kept:
                kept[node] = values

        self._run(Graph(mirror), keep)
        found = []
        for node, leaves in firsts.items():
            forced = Forced(self.algebra, [kept[leaf] for leaf in leaves], *hints(mirror))
            in_inputs = list(map(forced.placing, as_booleans(mirror, self.inputs)))
            found.append(Suspect(node, leaves, forced, in_inputs))

        def place(side: int, values: Values) -> None:
            for own in found:
                own.in_programs[side].append(own.forced.placing(values))

        self._run(Graph(mirror), lambda values: place(0, values))
        self._run(self.other, lambda values: place(1, values))
        return found

    def _run(self, program: Program, see: Callable[[Values], None]) -> None:
        def hook(values: Values) -> Values:
            see(values)
            return values

        self.algebra.is_first = program is not self.other
        # What the other program has computed up to an obstacle may still be shared.
        with suppress(*[Declined] * (program is self.other)):
            program.on_fingerprints(self.algebra, self.inputs, hook)


def _sample(values: Values, one_in: int) -> Array:
    """The same elements are picked wherever they occur."""
    if not isinstance(values, Fingerprints):
        return np.zeros(0, np.int64)
    residues = values.algebra.residues(values)
    return residues[(values.kind != CONSTANT) & (residues % one_in == 0)]


def _firsts(mirror: Mirror, shared: set[Node]) -> Iterator[tuple[Node, list[Node]]]:
    """The tensors that lead to nothing shared, and follow from shared ones by one narrow result."""
    before_shared = {node.name for node in shared}
    for node in (node for node in mirror.nodes[::-1] if node.name in before_shared):
        before_shared.update(node.inputs)
    roots, leaves = _roots(mirror, shared), dict[Node, list[Node] | None]()
    for node in mirror.nodes:
        if node.op == "input" or (node in shared and not is_wide(node)):
            leaves[node] = [roots[node]]
            continue
        parts = [leaves[operand] for operand in mirror.operands(node)]
        own = None if None in parts else list(dict.fromkeys(n for p in parts for n in p or ()))
        is_last = node.name in mirror.returned or not (is_wide(node) or node.op in DATA_MOVEMENT)
        if own and is_last and node.name not in before_shared:
            maker = mirror.operand(node) if node.op == "rescale" else node
            yield maker if is_wide(maker) and maker.inputs else node, own
            own = None
        leaves[node] = own


def _roots(mirror: Mirror, shared: set[Node]) -> dict[Node, Node]:
    """A function of one shared tensor is forced through that, so that it takes only values that it can have."""
    roots = dict[Node, Node]()
    for node in mirror.nodes:
        read = {
            roots.get(own) for own in mirror.operands(node) if own.name not in constants(mirror)
        }
        if node.op in ELEMENTWISE | DATA_MOVEMENT and len(read) == 1 and (root := read.pop()):
            roots[node] = root
        elif node.op == "input" or (node in shared and not is_wide(node)):
            roots[node] = node
    return roots
