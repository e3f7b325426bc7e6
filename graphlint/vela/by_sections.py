"""The price of a large graph that has been edited, from the price that it had before.

Only the sections that the edit has touched are compiled, before and after, and those that are alike
only once. Such a price has no command stream: it steers a search, and is never run.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import Declined, ToolFailed
from ..ethosu.counts import Counts
from ..findings import Estimate
from ..ir.edit import Edit
from ..ir.mirror import Constant, Mirror
from ..tosa.sections import Section, sections
from ..tosa.windows import structure
from .price import Price

SIZE, CACHE_SIZE = "--optimise=Size", "--arena-cache-size"
#: Vela takes as long for a start, and for an operator, as for this many bytes of weights.
_START, _OPERATOR = 200_000, 4000
Options = tuple[str, ...]
Wanted = Iterable[tuple[Section, Options]]


class _Layers(NamedTuple):
    """A section's share of a price. Operators go by their positions, which twins have in common."""

    cycles: dict[int, int]
    timeline: list[tuple[int | str, int]]

    @property
    def peak(self) -> int:
        return max((used for _, used in self.timeline), default=0)


class BySections:
    def __init__(
        self, known: Mirror, price: Price,
        prices: Callable[[Sequence[Mirror]], list[Price | ToolFailed]],
    ) -> None:  # fmt: skip
        self.known, self.known_price, self._prices = known, price, prices
        self._priced: dict[Any, tuple[Mirror, Price | ToolFailed]] = {}
        #: The sections that Vela is being asked about.
        self._asked: list[Mirror] = []
        old = known.analysis(sections)
        self._shares = dict(zip(map(_identity, old), _shares(price, [own.graph for own in old])))

    def price(self, mirror: Mirror) -> Price | None:
        """None if it is another graph, or is as quickly compiled whole."""
        if mirror in self._asked or _ends(mirror) != _ends(self.known):
            return None
        try:
            return self._price(mirror)
        except Declined:
            return None

    def _price(self, mirror: Mirror) -> Price:
        new, old = mirror.analysis(sections), self.known.analysis(sections)
        if min(len(new), len(old)) < 2:
            raise Declined("it cannot be cut")
        kept = Counter(map(_identity, new)) & Counter(map(_identity, old))
        changed, gone = _without(new, kept), _without(old, kept)
        plain = self._each((own, ()) for own in (*changed, *gone))
        added, removed = plain[: len(changed)], plain[len(changed) :]
        layers = {own: self._layers(own, ()) if own in changed else self._shares[_identity(own)] for own in new}  # fmt: skip
        if mirror.vela_options:
            room = self._room(mirror.vela_options, layers)
            crowded = [own for own in new if layers[own].peak > room]
            # Twins are compiled once, for the least room that any of them has.
            waiting = {_outline(own): own.waiting for own in sorted(crowded, key=lambda own: own.waiting)}  # fmt: skip
            capped = [(own, (f"{CACHE_SIZE}={max(room - waiting[_outline(own)], 1)}",)) for own in crowded]  # fmt: skip
            both = self._each([*capped, *((own, ()) for own in crowded)])
            added, removed = added + both[: len(capped)], removed + both[len(capped) :]
            layers |= {own: self._layers(own, options) for own, options in capped}
        return self._total(layers, added, removed, is_packed=bool(mirror.vela_options))

    def _room(self, options: Options, layers: dict[Section, _Layers]) -> int:
        """For its smallest size, Vela finds the lowest peak, and then fills that much everywhere."""
        name, _, size = options[0].partition("=")
        if len(options) > 1 or (options[0] != SIZE and name != CACHE_SIZE):
            raise Declined("it is not known what these options do to a section")
        if name == CACHE_SIZE:
            return int(size)
        room = 0
        for own in sorted(layers, key=lambda own: -layers[own].peak):
            if layers[own].peak > room:
                self._each([(own, options)])
                room = max(room, self._layers(own, options).peak)
        return room

    def _each(self, wanted: Wanted) -> list[Price]:
        graphs = [((_outline(own), options), own.graph) for own, options in wanted]
        new = {key: graph for key, graph in graphs[::-1] if key not in self._priced}
        if sum(map(_effort, new.values())) > _effort(self.known):
            raise Declined("the whole is as quickly compiled")
        asked = self._asked = [
            replace(graph, edit=Edit(vela_options=key[1])) for key, graph in new.items()
        ]
        self._priced |= zip(new, zip(asked, self._prices(asked)))
        prices = [self._priced[key][1] for key, _ in graphs]
        if any(isinstance(price, ToolFailed) for price in prices):
            raise Declined("Vela cannot compile a section on its own")
        return [price for price in prices if isinstance(price, Price)]

    def _layers(self, section: Section, options: Options) -> _Layers:
        twin, price = self._priced[_outline(section), options]
        assert isinstance(price, Price)
        ((cycles, timeline),) = _shares(price, [twin])
        return _Layers(cycles, [(at, used and used + section.waiting) for at, used in timeline])

    def _total(
        self, layers: dict[Section, _Layers], added: list[Price], removed: list[Price],
        is_packed: bool,
    ) -> Price:  # fmt: skip
        known, by_node, timeline = self.known_price, Counter[str](), list[tuple[str, int]]()

        def total(figures: Callable[[Price], Any]) -> Any:
            more, less = (sum(np.array(figures(price)) for price in side) for side in (added, removed))  # fmt: skip
            return np.maximum(np.array(figures(known)) + more - less, 0).tolist()

        for section, own in layers.items():
            names = [node.name for node in section.graph.nodes]
            by_node.update({names[at]: cycles for at, cycles in own.cycles.items()})
            timeline += [(names[at] if isinstance(at, int) else at, n) for at, n in own.timeline]
        # Only under a limit does Vela take pains to leave no gaps between its tensors.
        gaps = known.estimate.sram / max(1, *(own.peak for own in self._shares.values()))
        sram = round(max(own.peak for own in layers.values()) * (1 if is_packed else gaps))
        is_counted = all(price.counts for price in (known, *added, *removed))
        return replace(
            known,
            estimate=replace(Estimate(*total(lambda p: astuple(p.estimate))), sram=sram),
            by_node=by_node,
            cpu_operators=total(lambda price: price.cpu_operators),
            layout=replace(known.layout, commands=b""),
            weights=np.broadcast_to(np.uint8(0), total(lambda price: price.weights.size)),
            timeline=timeline,
            compiled={},
            summed_counts=Counts(*total(lambda p: astuple(p.counts or Counts()))) if is_counted else None,
        )  # fmt: skip


def _shares(price: Price, graphs: Sequence[Mirror]) -> list[_Layers]:
    """A layer that no operator has given its name goes with the one before it."""
    places = {
        node.name: (number, at)
        for number, graph in enumerate(graphs)
        for at, node in enumerate(graph.nodes)
        if node.inputs
    }
    shares, number = [_Layers({}, []) for _ in graphs], 0
    for name, used in price.timeline:
        number, at = places.get(name, (number, name))
        shares[number].timeline.append((at, used))
        if isinstance(at, int):
            shares[number].cycles[at] = price.by_node[name]
    return shares


def _without(some: Sequence[Section], identities: Counter[Any]) -> list[Section]:
    left, others = identities.copy(), []
    for section in some:
        left[_identity(section)] -= 1
        others += [section] * (left[_identity(section)] < 0)
    return others


def _ends(mirror: Mirror) -> list[Any]:
    return [*((n.name, n.type) for n in mirror.user_inputs), *(n.type for *_, n in mirror.slots)]


def _outline(section: Section) -> Any:
    return section.graph.analysis(_hashed_structure)


def _hashed_structure(graph: Mirror) -> int:
    return hash(structure(graph))


def _identity(section: Section) -> Any:
    return _outline(section), section.graph.analysis(_hashed_constants)


def _constants(graph: Mirror) -> list[Constant]:
    return [own for node in graph.nodes for own in node.args.values() if isinstance(own, Constant)]


def _hashed_constants(graph: Mirror) -> int:
    return hash(tuple(_constants(graph)))


def _effort(graph: Mirror) -> int:
    return _START + _OPERATOR * len(graph.nodes) + sum(len(own.data) for own in _constants(graph))
