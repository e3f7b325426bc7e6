"""The cheapest way to quantize a model that reaches a goal.

What costs no cycles comes first, then int16 for regions or for all, then float for a few modules. The
quantized module in torch steers the search. Only what was lowered, and measured as a `.pte`, is chosen.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

from ..analysis.roundings import roundings
from ..analysis.state import constants
from ..errors import Declined
from ..findings import Quality
from ..ir.choices import EVERYTHING, Recipe
from ..ir.mirror import Mirror
from ..rules.accuracy import Goal, Lowered, Requantizer, with_soft_masks
from .float_modules import noisiest_modules
from .widths import Widths

#: Less than this is no gain, and evening out channels must gain more, since it leaves new data less room.
_NOISE_DB, _CLEAR_DB = 0.2, 0.5
#: How many regions are measured in torch, for each of the few that are lowered.
_PROBES, _LOWERINGS = 4, 3


def cheapest(model: Requantizer, goal: Goal) -> tuple[Recipe, Quality]:
    """Or the most accurate, if none reaches the goal. Raises Declined if none can be lowered."""
    search = _Search(model, goal)
    best = search.in_integers(model.recipe)
    if not search.reaching and (mixed := search.with_floats(best)):
        search.in_integers(mixed)
    chosen = search.chosen()
    return chosen, search.lowered[chosen].quality


class _Search:
    def __init__(self, model: Requantizer, goal: Goal) -> None:
        self.model, self.goal = model, goal
        #: Those that can be chosen.
        self.lowered: dict[Recipe, Lowered] = {}
        self.refusal = ""
        #: By the modules in float: the first that was lowered. Its faults are not the search's.
        self._first: dict[frozenset[str], Lowered] = {}

    @property
    def reaching(self) -> list[Recipe]:
        return [
            recipe
            for recipe, point in self.lowered.items()
            if self.goal.is_met_by(point.quality) and self.goal.is_met_by(self._quality(recipe))
        ]

    def chosen(self) -> Recipe:
        if not self.lowered:
            raise Declined(self.refusal)
        best = max(point.quality.sqnr for point in self.lowered.values())
        near = [r for r, point in self.lowered.items() if point.quality.sqnr > best - 1]

        def cost(recipe: Recipe) -> tuple[float, ...]:
            point = self.lowered[recipe]
            width = math.inf if recipe.wide == EVERYTHING else len(recipe.wide)
            return len(recipe.in_float), point.cycles or width, -point.quality.sqnr

        return min(self.reaching or near, key=cost)

    def _quality(self, recipe: Recipe) -> Quality:
        quality = self.model.judged(recipe).quality
        assert quality
        return quality

    def _sqnr(self, recipe: Recipe) -> float:
        return self._quality(recipe).sqnr

    def _lower(self, recipe: Recipe, by_operator: bool = False) -> Lowered | None:
        try:
            point = self.model.lowered(recipe, by_operator)
        except Declined as refusal:
            self.refusal = str(refusal)
            return None
        first = self._first.setdefault(recipe.in_float, point)
        known = next(iter(self._first.values())).errors
        if point.errors.keys() <= known.keys() and len(point.on_cpu) <= len(first.on_cpu):
            self.lowered[recipe] = point
        return point

    def in_integers(self, start: Recipe) -> Recipe:
        """Gives the most accurate recipe that it has seen."""
        narrow = self._tuned(start)
        # Weights that are rounded otherwise compress otherwise, which can cost a few cycles.
        same_weights = replace(narrow, tuning=narrow.tuning - {"weights", "channels"})
        in_int8 = self._lower(narrow, not self.goal.is_met_by(self.model.held_out(narrow).quality))
        if self.reaching and same_weights.tuning and self._is_clear(self._quality(same_weights)):
            self._lower(same_weights)
        graph = self.model.held_out(narrow).mirror
        if self.reaching or all(site.grid.dtype != "int8" for site in roundings(graph)):
            return narrow
        plain = replace(start, wide=EVERYTHING, tuning=frozenset())
        try:
            wide = self._tuned(plain)
        except Declined:
            return narrow
        in_int16 = self._lower(plain, by_operator=True)
        both = replace(wide, wide=narrow.wide, tuning=wide.tuning | (narrow.tuning & {"channels"}))
        # What int16's tables cost in the file does not show in torch.
        loss = self.model.held_out(plain).sqnr - in_int16.quality.sqnr if in_int16 else 0
        # Without gradients there are no regions, and int16 for all is still there.
        with suppress(Declined):
            self._regions(both, wide, in_int8, in_int16, min(max(loss, 0), 1))
        cycles = [self.lowered[r].cycles or 0 for r in self.reaching if r != plain]
        if not cycles or (in_int16 and in_int16.cycles and min(cycles) > in_int16.cycles):
            self._lower(wide)
        return wide

    def _tuned(self, start: Recipe) -> Recipe:
        """With each tuning that helps."""

        def unseen(recipe: Recipe) -> float:
            return self.model.held_out(recipe).sqnr

        if not self.model.can_tune:
            other = replace(start, unclipped=not start.unclipped)
            return other if unseen(other) > unseen(start) + _NOISE_DB else start

        def plus(recipe: Recipe, *names: str) -> Recipe:
            return replace(recipe, tuning=recipe.tuning | set(names))

        best = max(plus(start, "ranges", "biases"), plus(start, "ranges"), key=unseen)
        if unseen(best) < unseen(start):
            best = max(start, plus(start, "biases"), replace(start, unclipped=True), key=unseen)
        for name, gain in (("weights", _NOISE_DB), ("channels", _CLEAR_DB)):
            if unseen(plus(best, name)) > unseen(best) + gain:
                best = plus(best, name)
        # What a few calls have liked may still lose on the rest.
        return best if self._sqnr(best) >= self._sqnr(start) else start

    def _is_clear(self, quality: Quality, loss: float = 0) -> bool:
        """Whether other calls will reach the goal too, after a `loss` in lowering."""
        own = quality.score
        score = own and replace(own, value=own.value - 2 * own.uncertainty)
        sqnr = quality.sqnr - _margin(quality) - loss
        return self.goal.is_met_by(replace(quality, sqnr=sqnr, score=score))

    def _regions(
        self,
        narrow: Recipe,
        wide: Recipe,
        in_int8: Lowered | None,
        in_int16: Lowered | None,
        loss: float,
    ) -> None:
        network = self.model.network(narrow)
        in_narrow, in_wide = (point.by_operator if point else {} for point in (in_int8, in_int16))
        leaving = {*in_int16.on_cpu} - {*in_int8.on_cpu} if in_int8 and in_int16 else set()
        widths = Widths(
            network, in_narrow, in_wide, leaving | _in_int8(self.model.held_out(wide).mirror)
        )
        # Each recipe that was measured, with the noise that the network gives it.
        known = {narrow: sum(reading.noise for reading in network.readings), wide: 0.0}
        if leaving:
            widest = widths.within(0)
            del known[wide]
            known[wide := replace(narrow, wide=narrow.wide | widest.operators)] = widest.noise
        for _ in range(_LOWERINGS):
            recipe = self._narrowest(widths, known, narrow, wide, loss)
            if recipe.wide == EVERYTHING:
                # Fixes can make a border free, and a budget can rule out int16 for all.
                widths.borders = dict.fromkeys(widths.borders, 0)
                recipe = self._narrowest(widths, known, narrow, wide, loss)
            point = self._lower(recipe) if recipe.wide != EVERYTHING else None
            if not point or recipe in self.reaching or not self._is_clear(self._quality(recipe)):
                return
            loss = max(self._sqnr(recipe) - point.quality.sqnr, loss + 1)

    def _narrowest(
        self, widths: Widths, known: dict[Recipe, float], narrow: Recipe, wide: Recipe, loss: float
    ) -> Recipe:
        """The measured noise grows with the network's, so the two nearest recipes show where to look."""
        ceiling = self._sqnr(wide) - _CLEAR_DB
        is_in_reach = self._is_clear(self._quality(wide), loss)

        def is_enough(recipe: Recipe) -> bool:
            if is_in_reach:
                return self._is_clear(self._quality(recipe), loss)
            is_met = self.goal.is_met_by(self._quality(recipe))
            return self._sqnr(recipe) >= ceiling and is_met == self.goal.is_met_by(
                self._quality(wide)
            )

        for probe in range(_PROBES + 1):
            good = max(filter(is_enough, known), key=known.__getitem__)
            bad = min((r for r in known if known[r] > known[good]), key=known.__getitem__, default=None)  # fmt: skip
            if not bad or probe == _PROBES:
                break
            low, high = self._sqnr(bad), self._sqnr(good)
            aim = (self.goal.sqnr or -math.inf) + _margin(self._quality(good)) + loss
            aim = (aim if is_in_reach else ceiling) + _NOISE_DB
            # A score says nothing of the dB that it needs.
            aim = aim if aim > low + _NOISE_DB else (low + high) / 2
            if high - aim < _NOISE_DB:
                break
            share = (_power(aim) - _power(high)) / (_power(low) - _power(high))
            choice = widths.within(known[good] + share * (known[bad] - known[good]))
            if (recipe := replace(narrow, wide=narrow.wide | choice.operators)) in known:
                break
            known[recipe] = choice.noise
        return good

    def with_floats(self, best: Recipe) -> Recipe | None:
        """The noisiest modules are left in float, if few of them are enough."""
        with suppress(Declined):
            modules = noisiest_modules(self.model.network(best, of_weights=True))
            for count in range(1, len(modules) + 1):
                start = Recipe(best.finer_minimum, in_float=frozenset(modules[:count]))
                if best.maskings:
                    start = with_soft_masks(self.model, start, self.model.quantized(start).mirror)
                wide = replace(start, wide=best.wide, tuning=best.tuning, unclipped=best.unclipped)
                if self.goal.is_met_by(self._quality(wide)):
                    return start
        return None


def _in_int8(graph: Mirror) -> set[str]:
    """With int16 as the quantizer's default, these are the nodes that the user has set to int8."""
    sites = (site for site in roundings(graph) if site.grid.dtype == "int8")
    quantizing = [node for site in sites for node in site.first]
    is_returned = any(u.name in graph.returned for node in quantizing for u in graph.users(node))
    names = {node.inputs[0] for node in quantizing} - constants(graph)
    return names | ({graph.origin.graph.output_node().name} if is_returned else set())


def _margin(quality: Quality) -> float:
    return min(max(2 * quality.uncertainty, _NOISE_DB), 2.0)


def _power(decibels: float) -> float:
    return float(10 ** (-decibels / 10))
