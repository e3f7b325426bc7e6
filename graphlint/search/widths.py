"""Which operators get int16: the least cycles for a given noise, as a minimum cut.

A tensor's rounding is spared only if both its maker and its reader have int16, and a rescale is paid
wherever just one of them has. So the cut finds regions, and no scattered operators.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import networkx as nx

from ..analysis.state import constants
from ..ir.mirror import Node
from ..ir.operators import LOOKUPS
from ..ir.sizes import static
from ..rules.accuracy import Network, Reading
from ..tosa.ops import convert
from ..tosa.windows import scratch_graph

#: An input or output stays int8 unless that costs this share of all cycles elsewhere.
_END_PRICE = 0.01
_HALVINGS, _LONGEST_STRETCH = 16, 128


class Choice(NamedTuple):
    operators: frozenset[str]
    #: An estimate, in the network's own unit.
    noise: float


class Widths:
    """`narrow` and `wide` are each operator's cycles in int8 and in int16. Without them, its elements count."""

    def __init__(
        self, network: Network, narrow: Mapping[str, int], wide: Mapping[str, int],
        must_stay: Collection[str],
    ) -> None:  # fmt: skip
        self.network, graph = network, network.graph
        if not narrow or not wide:
            narrow = {node.name: _elements(node) for node in graph.nodes if node.inputs}
            wide = {name: 2 * count for name, count in narrow.items()}
        end = _END_PRICE * sum(narrow.values())

        def price(name: str) -> float:
            node = graph.by_name.get(name)
            if name in must_stay:
                return math.inf
            if node and node.op != "input":
                return wide.get(name, 0) - narrow.get(name, 0)
            # A stored table takes twice the flash in int16.
            if node and name in constants(graph):
                return _elements(node) * any(user.op in LOOKUPS for user in graph.users(node))
            return end

        self.prices = [max(sum(map(price, unit)), 1) for unit in network.units]
        self.borders = _border_prices(network)

    def within(self, noise: float) -> Choice:
        """A cheap one with at most this noise, or else the one with the least."""
        total = max(self._noise(set()), 1e-30)
        low, high = -math.log2(total), 50 - math.log2(total)
        wide = self._cut(2**high)
        for _ in range(_HALVINGS if self._noise(wide) <= noise else 0):
            middle = (low + high) / 2
            if self._noise(own := self._cut(2**middle)) <= noise:
                wide, high = own, middle
            else:
                low = middle
        # Cuts come in jumps, so the first that is quiet enough can be far quieter than it need be.
        while stretch := self._dearest_stretch(wide, noise - self._noise(wide)):
            wide -= stretch
        names = (name for unit in wide for name in self.network.units[unit])
        return Choice(frozenset(names) & self.network.quantized, self._noise(wide))

    def _noise(self, wide: set[int]) -> float:
        left = (r for r in self.network.readings if not {r.source_unit, r.reader_unit} <= wide)
        return sum(reading.noise for reading in left)

    def _dearest_stretch(self, wide: set[int], spare: float) -> set[int]:
        """The units in a row that save the most cycles in int8, and add at most the spare noise."""
        touching = defaultdict[int, list[Reading]](list)
        for reading in self.network.readings:
            for unit in {reading.source_unit, reading.reader_unit}:
                touching[unit].append(reading)
        order, best, most = sorted(wide), set[int](), 0.0
        for start in range(len(order)):
            stretch, saved, noise = set[int](), 0.0, 0.0
            for unit in order[start : start + _LONGEST_STRETCH]:
                saved += self.prices[unit]
                for reading in touching[unit]:
                    other = reading.source_unit + reading.reader_unit - unit
                    is_wide = other in wide and other not in stretch
                    noise += reading.noise * is_wide
                    saved += (other != unit) * self.borders[reading.source] * (-1 if is_wide else 1)
                stretch.add(unit)
                if noise > spare:
                    break
                best, most = (set(stretch), saved) if saved > most else (best, most)
        return best

    def _cut(self, cycles_per_noise: float) -> set[int]:
        graph: nx.DiGraph[Any] = nx.DiGraph()
        graph.add_nodes_from(("wide", "narrow"))

        def charge(wide: object, narrow: object, cycles: float) -> None:
            """For the case that the first has int16 and the second int8."""
            known = graph.get_edge_data(wide, narrow, {"capacity": 0})["capacity"]
            graph.add_edge(wide, narrow, capacity=known + round(min(cycles, 1e30)))

        for unit, price in enumerate(self.prices):
            charge(unit, "narrow", price)
        for reading in self.network.readings:
            source, reader = reading.source_unit, reading.reader_unit
            charge("wide", source, cycles_per_noise * reading.noise)
            if source != reader:
                border = self.borders[reading.source]
                charge(source, reader, cycles_per_noise * reading.noise + border)
                charge(reader, source, border)
        return set(nx.minimum_cut(graph, "wide", "narrow")[1][0]) - {"wide"}


def _elements(node: Node) -> int:
    return math.prod(static(node.shape) or (1,))


def _border_prices(network: Network) -> dict[str, int]:
    """What Vela asks for a rescale of each tensor."""
    nodes = {r.source: network.graph[r.source] for r in network.readings}
    if not network.oracle:
        return {name: _elements(node) for name, node in nodes.items()}
    parts = []
    for node in nodes.values():
        editor = scratch_graph([(1, 1, -(-_elements(node) // 64), 64)], "int16")
        editor.set_output(0, convert(editor, editor.mirror.nodes[0], "int8", shift=-8))
        parts.append(editor.finish())
    prices = network.oracle.prices_by_structure(parts)
    return {
        name: price.estimate.cycles if price else _elements(node)
        for (name, node), price in zip(nodes.items(), prices)
    }
