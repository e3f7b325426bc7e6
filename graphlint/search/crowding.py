"""What it costs to compute each memory-hungry region in parts, and which cuts lower the peak most cheaply."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ..errors import Declined
from ..ir.mirror import Mirror
from ..tosa.windows import is_wide, part
from ..vela.oracle import Oracle
from ..vela.price import Price
from .parts import Cut, finest, in_parts
from .regions import cuts, recomputed, regions

#: Below a peak that no cut lowers, a tighter schedule may still make this much room.
_REACH = 0.75
#: Repeated blocks differ by a few bytes, and should be cut alike.
_NEAR = 1.02
#: A cut that leaves more of SRAM in use than this is not worth its operations.
_WORTH = 0.9


class Way(NamedTuple):
    """One way to compute a region: what it adds to the cycles, and how full it leaves SRAM."""

    cycles: int
    sram: int
    cut: Cut
    parts: int


#: The ways to compute one region. The first leaves it as it is.
Region = Sequence[Way]


class Crowded(NamedTuple):
    mirror: Mirror
    cycles: int
    regions: Sequence[Region]
    #: The graphs that have been cut, so that a second search asks Vela about the same bytes.
    made: dict[tuple[int, ...], Mirror]

    def cut(self, ways: Sequence[Way], family: str | None) -> Mirror:
        if (key := tuple(map(id, ways))) not in self.made:
            mirror = self.mirror
            for way in ways:
                mirror = in_parts(mirror, way.cut, way.parts, family).finish()
            self.made[key] = mirror
        return self.made[key]


def crowded_regions(mirror: Mirror, oracle: Oracle, limit: float) -> Crowded:
    """The regions in which SRAM is more than half as full as it gets.

    First, stored int32 results are computed where they are read, if that stays within `limit` cycles.
    """
    price = oracle.price(mirror)
    if editor := recomputed(mirror, _crowded(price).keys()):
        other = oracle.try_price(loose := editor.finish())
        mirror, price = (
            (loose, other) if other and other.estimate.cycles <= limit else (mirror, price)
        )
    used = _crowded(price)
    names = regions(mirror, used.keys())
    choices = [_choices(mirror, region, oracle.family) for region in names]
    prices = iter(oracle.prices_by_structure([graph for ways in choices for *_, graph in ways]))
    found = []
    for region, ways in zip(names, choices):
        level = max(used.get(name, 0) for name in region)
        own = [next(prices) for _ in ways]
        if len(own) > 1 and (whole := own[0]):
            found.append([_way(p, whole, level, *w[:2]) for p, w in zip(own, ways) if p])
    return Crowded(mirror, price.estimate.cycles, found, {})


def _crowded(price: Price) -> dict[str, int]:
    layers = sorted(price.timeline, key=lambda layer: layer[1])
    return {name: level for name, level in layers if level > price.estimate.sram / 2}


def _way(price: Price, whole: Price, level: int, cut: Cut, parts: int) -> Way:
    added, saved = (
        price.estimate.cycles - whole.estimate.cycles,
        whole.estimate.sram - price.estimate.sram,
    )
    return Way(added, level - saved, cut, parts)


def _choices(
    mirror: Mirror, region: list[str], family: str | None
) -> list[tuple[Cut, int, Mirror]]:
    alone = part(mirror, (mirror[name] for name in region))
    found: list[tuple[Cut, int, Mirror]] = []
    whole = list(islice(cuts(mirror, region), 2))
    for cut in (
        *whole,
        *filter(None, (_last_matmul(mirror, cut) for cut in whole if family == "u55")),
    ):
        for parts in sorted({min(parts, finest(mirror, cut)) for parts in (2, 3, 4, 8)} - {1}):
            with contextlib.suppress(Declined):
                found.append((cut, parts, in_parts(alone, cut, parts, family).finish()))
    return [({}, 1, alone), *found] if found else []


def _last_matmul(mirror: Mirror, cut: Cut) -> Cut:
    """The last matmul of a cut, from the operator before it.

    Ethos-U55 holds all of a column's products in int32, which in attention is the peak. Each part
    repeats two operations for each column, so the matmul of the scores is dear to cut.
    """
    nodes = sorted((mirror[name] for name in cut), key=lambda node: mirror.position[node.name])
    products = [node for node in nodes if node.op == "matmul"]
    if len(products) < 2:
        return {}
    kept = [products[-1], mirror.operand(products[-1])]
    for node in islice(kept, 1, None):
        kept += [o for o in mirror.operands(node) if is_wide(o) or node.op == "reshape"]
    kept += nodes[nodes.index(products[-1]) :]
    return {node.name: cut[node.name] for node in kept if node.name in cut}


def lowest_peak(crowded: Sequence[Region], spare: float) -> list[Way]:
    """A way for each region: the cheapest that stay below the lowest peak that the cycles allow."""

    def below(region: Region, peak: int) -> Way:
        floor = max(min(way.sram for way in region), peak) * _NEAR
        helpful = (way for way in region if way.parts == 1 or way.sram < _WORTH * region[0].sram)
        return min((way for way in helpful if way.sram <= floor), key=_cost, default=region[0])

    stuck = max((min(way.sram for way in region) for region in crowded), default=0)
    peaks = sorted({way.sram for region in crowded for way in region if way.sram >= stuck * _REACH})
    choices = ([below(region, peak) for region in crowded] for peak in peaks)
    return next((ways for ways in choices if added_cycles(ways) <= spare), [])


def added_cycles(ways: Sequence[Way]) -> int:
    """What a region gains on its own seldom shows in the whole."""
    return sum(max(way.cycles, 0) for way in ways)


def _cost(way: Way) -> tuple[int, int]:
    return way.cycles, way.sram
