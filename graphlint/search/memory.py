"""The search for less working memory: Vela's schedules, and large tensors computed in parts."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..errors import Declined
from ..ir.mirror import Mirror
from ..rewrite.editor import Editor
from ..rules import Context
from ..rules.forms import Form, rewrites_of
from ..rules.registry import all_forms, free_forms
from ..rules.services import ProvedLater
from ..vela.by_sections import CACHE_SIZE, SIZE
from ..vela.price import Price
from ..vela.verdict import objection_to_stream
from .bands import in_bands, runs
from .crowding import Crowded, Way, added_cycles, crowded_regions, lowest_peak
from .descent import rewritten
from .objective import harm, needs

#: The share of the cycles that less SRAM may cost when nothing else is asked for.
SLACK = 0.02
#: Less than this is not worth a change.
MIN_SAVING, MIN_SAVED_BYTES = 0.05, 2048
#: How often the room is halved, and down to what share of it: on the whole graph, and on sections.
_BISECTIONS, _CHEAP_BISECTIONS = (3, 2 * MIN_SAVING), (6, MIN_SAVING / 2)
_MAX_STREAMS_RUN = 4


@dataclass(frozen=True, eq=False)
class Point:
    mirror: Mirror
    price: Price
    #: What was done, in words.
    steps: tuple[str, ...] = ()

    @property
    def cycles(self) -> int:
        return self.price.estimate.cycles


def within_budget(mirror: Mirror, context: Context) -> tuple[Point | None, Price]:
    """The fastest point that meets every budget, and the one that comes closest."""
    search = _Search(mirror, context)

    def excess(point: Point) -> int:
        return max(needed - budget for needed, budget in needs(point.price, context).values())

    room = search.start.price.estimate.sram - excess(search.start)
    points = [search.start]
    for share in (None, 1.0, 0.6, 0.0):
        if base := search.start if share is None else search.cut_to(int(room * share)):
            points += [base, *search.scheduled(base, SIZE)]
            for size in (room, room * 9 // 10, room * 3 // 4):
                if size > 0 and excess(base) > 0:
                    points += (capped := list(search.capped(base, size)))
                    if any(excess(point) <= 0 for point in capped):
                        break
        # Parts can be faster than a tight schedule, so they get a try unless that was free.
        fitting = [point.cycles for point in points if excess(point) <= 0]
        if fitting and (share or min(fitting) <= search.start.cycles * (1 + SLACK)):
            break
    if not fitting or min(fitting) > search.start.cycles * (1 + SLACK):
        for base in search.banded(room):
            points += [base, *search.scheduled(base, SIZE), *search.capped(base, room)]
            if any(excess(point) <= 0 for point in points[points.index(base) :]):
                break
    points += search.reformed(free_forms() if fitting else all_forms())
    ranked = sorted((p for p in points if excess(p) <= 0), key=lambda p: (p.cycles, p.price.sram))
    return search.first_right(ranked), min(points, key=excess).price


def smallest(mirror: Mirror, context: Context) -> Point | None:
    """The least SRAM for the cycles that `optimize` allows, if that is worth having."""
    search, goal = _Search(mirror, context), context.settings.optimize
    start = search.start
    limit = start.cycles * {"cycles": 1.0, "sram": float("inf")}.get(goal or "", 1 + SLACK)
    cut = search.cut_to(0) if goal == "sram" else search.cut_cheaply(limit)
    points = list(search.lowest(cut, limit)) if cut else []
    if goal == "sram" or not points or (cut and cut.price.sram > 0.8 * start.price.sram):
        points += search.lowest(start, limit)
    if goal == "sram":
        for base in search.banded(start.price.estimate.sram // 2):
            points += [base, *search.scheduled(base, SIZE)]
    points += search.reformed(all_forms() if goal == "sram" else free_forms())
    least = max(MIN_SAVED_BYTES, MIN_SAVING * start.price.estimate.sram)

    def is_good(point: Point) -> bool:
        return point.cycles <= limit and point.price.sram <= start.price.sram - least

    good = list(filter(is_good, points))
    # A few bytes less are not worth more cycles.
    enough = min((point.price.sram for point in good), default=0) * (1 + MIN_SAVING / 2)
    return search.first_right(
        sorted(good, key=lambda p: (max(p.price.sram, enough), p.cycles)), is_good
    )


class _Search:
    def __init__(self, mirror: Mirror, context: Context) -> None:
        assert context.oracle
        self.context, self.oracle = context, context.oracle
        self.start = Point(mirror, self.oracle.price(mirror))

    def priced(self, mirror: Mirror, options: Sequence[str], steps: Sequence[str]) -> Point | None:
        editor = Editor(mirror)
        editor.compile_with(options)
        price = self.oracle.try_price(mirror := editor.finish())
        if not price or harm(price, self.start.price, self.context):
            return None
        return Point(mirror, price, (*steps, *(f"gave Vela {option}" for option in options)))

    def scheduled(self, base: Point, option: str) -> Iterator[Point]:
        # `--optimise Size` would overrule a cache size too.
        if not any(map(self.oracle.user_gave, (CACHE_SIZE, option.partition("=")[0]))):
            yield from filter(None, [self.priced(base.mirror, [option], base.steps)])

    def capped(self, base: Point, size: int) -> Iterator[Point]:
        """Only ever below what it takes now, since a memory mode's own cache size is a limit."""
        if size < base.price.estimate.sram:
            yield from self.scheduled(base, f"{CACHE_SIZE}={size}")

    def lowest(self, base: Point, limit: float) -> Iterator[Point]:
        yield base
        low, high = 0, base.price.estimate.sram
        for tightest in self.scheduled(base, SIZE):
            yield tightest
            low = high if tightest.cycles <= limit else tightest.price.estimate.sram
        turns, near = _CHEAP_BISECTIONS if self.oracle.guesses_by_sections else _BISECTIONS
        for _ in range(turns):
            if high - low < max(MIN_SAVED_BYTES, near * high):
                return
            size = (low + high) // 2
            for point in self.capped(base, size):
                yield point
                if point.cycles <= limit:
                    high = min(size, point.price.estimate.sram)
                else:
                    low = size

    def cut_to(self, room: int) -> Point | None:
        def rank(way: Way) -> tuple[int, int]:
            return max(way.sram, room), way.cycles

        crowded = self.start.mirror.analysis(crowded_regions, self.oracle, math.inf)
        return self.cut(crowded, [min(region, key=rank) for region in crowded.regions])

    def cut_cheaply(self, limit: float) -> Point | None:
        """Regions are priced on their own, so the whole may cost more than their sum."""
        crowded = self.start.mirror.analysis(crowded_regions, self.oracle, limit)
        spare = limit - crowded.cycles
        for _ in range(2):
            ways = lowest_peak(crowded.regions, spare)
            if not (point := self.cut(crowded, ways)) or point.cycles <= limit:
                return point
            spare = added_cycles(ways) - (point.cycles - limit)
        return None

    def cut(self, crowded: Crowded, ways: Sequence[Way]) -> Point | None:
        if not (ways := [way for way in ways if way.parts > 1]):
            step = "computed int32 sums where they are read"
            return (
                None
                if crowded.mirror is self.start.mirror
                else self.priced(crowded.mirror, (), [step])
            )
        mirror = crowded.cut(ways, self.oracle.family)
        counts = " or ".join(map(str, sorted({way.parts for way in ways})))
        return self.priced(mirror, (), [f"computed the largest tensors in {counts} parts"])

    def banded(self, room: int) -> Iterator[Point]:
        """More and more bands. A run ends where its result, which is held whole, leaves them room."""
        mirror, timeline = self.start.mirror, self.start.price.timeline
        found = list(runs(mirror, {name for name, used in timeline if used > room}))
        run = next((r for r in found if r[-1].bytes <= room / 2), None)
        run = run or min(found, key=lambda r: r[-1].bytes, default=None)
        for count in (2, 4, 8) if run else ():
            with contextlib.suppress(Declined):
                step = f"computed the largest images in {count} bands of rows"
                yield from filter(
                    None, [self.priced(in_bands(mirror, run or [], count), (), [step])]
                )

    def reformed(self, forms: Sequence[Form]) -> Iterator[Point]:
        """Each form of the operator at the peak."""
        mirror = self.start.mirror
        name, _ = max(self.start.price.timeline, key=lambda layer: layer[1], default=("", 0))
        for node in filter(None, [mirror.by_name.get(name)]):
            for editor in rewritten(mirror, node, rewrites_of(forms)):
                yield from filter(
                    None, [self.priced(editor.finish(), (), [f"rewrote the {node.op} at the peak"])]
                )

    def first_right(
        self, points: Sequence[Point], is_good: Callable[[Point], bool] = bool
    ) -> Point | None:
        is_proved_later = self.context.ask(ProvedLater)
        for point in points[:_MAX_STREAMS_RUN]:
            if self.oracle.guesses_by_sections:
                price = self.oracle.exact_price(point.mirror)
                if not price or not is_good(point := replace(point, price=price)):
                    continue
            if is_proved_later or not objection_to_stream(
                point.mirror, self.start.mirror, self.oracle
            ):
                return point
        return None


def outcome(point: Point, start: Price) -> str:
    scratch = f"the NPU's SRAM from {start.sram:,} to {point.price.sram:,} bytes"
    if not start.scratch_in_sram:
        scratch += f", scratch from {start.layout.scratch:,} to {point.price.layout.scratch:,}"
    change = round(point.cycles / max(start.estimate.cycles, 1) - 1, 3) or 0
    return f"{scratch}, for {change:+.1%} cycles (Vela's estimate)"
