"""The cost oracle: real Vela, with the user's own flags, behind a cache."""

from __future__ import annotations

import os
import re
import tempfile
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..analysis.shuffle import Step
from ..errors import GraphlintError, TimedOut, ToolFailed
from ..formats.tosa import result_names
from ..formats.tosa_writer import tosa_bytes, tosa_digest
from ..ir.mirror import Mirror
from ..ir.shelf import Shelf
from ..native.memory import release_memory
from ..native.worker import TIMEOUT_SECONDS, Worker
from ..progress import detail
from ..rewrite import build
from ..target import family, flag_value
from ..tosa.ops import solid_copy
from ..tosa.probes import is_large
from ..tosa.windows import scratch_graph, structure
from .by_sections import CACHE_SIZE, BySections
from .cache import PriceCache
from .price import Price, price_from

PRICING_TIMEOUT_SECONDS = 120.0
#: The table that Vela prints only because graphlint asks for each layer's cycles.
_LAYERS = re.compile(r"^#+\nPerformance for NPU Grap.*\n(.+\n)*", re.MULTILINE)


@dataclass
class Guesses:
    sections: BySections
    #: The prices that Vela has not given for these very graphs.
    prices: dict[Any, Price] = field(default_factory=dict)


class Oracle:
    def __init__(self, flags: Sequence[str], worker: Worker, cached: bool = False) -> None:
        words = " ".join(flags).split()
        self.flags = [word for word in words if not word.startswith("--verbose")]
        self.target = flag_value(flags, "--accelerator-config") or ""
        self.family = family(self.target)
        self.worker = worker
        #: What searches have learned about this NPU, under keys of their own.
        self.memory: dict[Any, Any] = {}
        self._answers: dict[Any, Price | ToolFailed] = {}
        self._disk = PriceCache() if cached else None
        self._guesses: Guesses | None = None
        self._shelf = Shelf()

    def flags_for(self, mirror: Mirror) -> list[str]:
        return [*self.flags, *mirror.vela_options]

    def user_gave(self, option: str) -> bool:
        """Vela takes any unambiguous start of an option's name."""
        names = (word.partition("=")[0] for word in self.flags if word.startswith("--"))
        return any(option.startswith(name) for name in names)

    def price(self, mirror: Mirror, by_layer: bool = True) -> Price:
        """Vela's estimate for a graph. Raises ToolFailed if Vela cannot compile it."""
        (known,) = self.prices([mirror], by_layer)
        if isinstance(known, ToolFailed):
            raise known
        return known

    def prices(self, mirrors: Sequence[Mirror], by_layer: bool = True) -> list[Price | ToolFailed]:
        """Those that are not known yet are compiled side by side."""
        keys = [(tosa_digest(m), by_layer, m.vela_options) for m in mirrors]
        guesses, unknown = self._guesses, {}
        for key, mirror in zip(keys, mirrors):
            if key in self._answers or key in unknown or (guesses and key in guesses.prices):
                continue
            # A guess comes before the cache, so that what the cache holds cannot steer a search.
            # What is not asked by layer is a small part, though it may have the whole graph's ends.
            if guesses and by_layer and (guess := guesses.sections.price(mirror)):
                guesses.prices[key] = guess
            elif answer := self._stored(mirror, by_layer):
                self._learn(key, mirror, answer)
            else:
                unknown[key] = mirror
        detail("waiting for Vela" * bool(unknown))
        compiled = self.worker.each(partial(self._estimate, by_layer), list(unknown.values()))
        detail("")
        for (key, mirror), outcome in zip(unknown.items(), compiled):
            if isinstance(outcome, TimedOut) and _is_the_users(mirror):
                raise GraphlintError(f"Vela {outcome}") from outcome
            if isinstance(outcome, ToolFailed):
                self.require_working()
                self._answers[key] = outcome
                continue
            if self._disk:
                entry = self._disk.entry(tosa_digest(mirror), self.flags_for(mirror), by_layer)
                self._disk.write(entry, outcome)
            self._learn(key, mirror, outcome)
        known = ChainMap[Any, Any](guesses.prices if guesses else {}, self._answers)
        return [known[key] for key in keys]

    def prices_by_structure(self, parts: Sequence[Mirror]) -> list[Price | None]:
        """For small graphs that steer a search. Repeated blocks are priced once."""
        keys = [("structure", part.analysis(structure)) for part in parts]
        new = {
            key: part for key, part in reversed(list(zip(keys, parts))) if key not in self.memory
        }
        for key, price in zip(new, self.prices(list(new.values()), by_layer=False)):
            self.memory[key] = price if isinstance(price, Price) else None
        return [self.memory[key] for key in keys]

    def _stored(self, mirror: Mirror, by_layer: bool) -> tuple[Any, ...] | None:
        disk, flags = self._disk, self.flags_for(mirror)
        return disk.read(disk.entry(tosa_digest(mirror), flags, by_layer)) if disk else None

    def _learn(self, key: Any, mirror: Mirror, answer: tuple[Any, ...]) -> None:
        price = price_from(mirror, self.flags, *answer)
        self._answers[key] = replace(price, weights=self._shelf.put(price.weights))

    @contextmanager
    def guessing(self, start: Mirror | None) -> Iterator[Guesses | None]:
        """For a search from this graph, in which a price need not be exact. With None, each one is."""
        guesses = None
        has_limit = any(map(self.user_gave, ("--optimise", CACHE_SIZE)))
        if start and is_large(start) and not has_limit and (price := self.try_price(start)):
            guesses = Guesses(BySections(start, price, self.prices))
        outer, self._guesses = self._guesses, guesses
        try:
            yield guesses
        finally:
            self._guesses = outer

    @property
    def guesses_by_sections(self) -> bool:
        return self._guesses is not None

    def exact_price(self, mirror: Mirror) -> Price | None:
        with self.guessing(None):
            return self.try_price(mirror)

    def known_price(self, mirror: Mirror) -> Price | None:
        """If Vela has compiled this very graph."""
        known = self._answers.get((tosa_digest(mirror), True, mirror.vela_options))
        return known if isinstance(known, Price) else None

    def verdict(self, subject: Sequence[bytes | memoryview], judge: Callable[[], Any]) -> Any:
        return self._disk.verdict(subject, judge) if self._disk else judge()

    def _estimate(
        self, by_layer: bool, worker: Worker, mirror: Mirror
    ) -> tuple[Any, ...] | ToolFailed:
        patience = (
            TIMEOUT_SECONDS
            if _is_the_users(mirror) or is_large(mirror)
            else PRICING_TIMEOUT_SECONDS
        )
        # Made here, so that a crash of the worker leaves no copy of the model behind.
        with tempfile.TemporaryDirectory() as output:
            try:
                (model := Path(output, "model.tosa")).write_bytes(tosa := tosa_bytes(mirror))
            except OSError as error:
                raise GraphlintError(
                    f"this machine cannot run Vela and its tools: {error}"
                ) from error
            # By position, a price also fits a graph of the same structure with other names.
            names = result_names(tosa) if by_layer else []
            del tosa
            if is_large(mirror):
                release_memory()
            job = "estimate", str(model), self.flags_for(mirror), os.getcwd(), by_layer
            try:
                (summary, *answer), printed = worker.call(*job, timeout=patience)
            except ToolFailed as failure:
                return failure
        summary["printed"] = _LAYERS.sub("", printed)
        return summary, *answer, [mirror.position.get(name, name) for name in names]

    def require_working(self) -> None:
        """If Vela fails on one table too, its settings or the machine are at fault, and not the model."""
        if "works" in self.memory:
            return
        editor = scratch_graph([(1, 1, 1, 16)], "int8")
        editor.set_output(0, solid_copy(editor, editor.mirror.nodes[0]))
        if isinstance(failure := self._estimate(False, self.worker, editor.finish()), ToolFailed):
            said = " ".join(failure.output.split("\n")[-4:]).strip()
            raise GraphlintError(
                f"Vela cannot compile anything with {' '.join(self.flags)}: it {failure} {said}".strip()
            ) from failure
        self.memory["works"] = True

    def try_price(self, mirror: Mirror, by_layer: bool = True) -> Price | None:
        try:
            return self.price(mirror, by_layer)
        except ToolFailed:
            return None

    def failure(self, mirror: Mirror) -> ToolFailed | None:
        try:
            self.price(mirror)
        except ToolFailed as failure:
            return failure
        return None

    def case(self, mirror: Mirror) -> tuple[bytes, list[str]]:
        """What Vela needs to compile a graph as it does here."""
        return tosa_bytes(mirror), self.flags_for(mirror)

    def price_boundary(self, shape: tuple[int, ...], leaving: bool) -> int:
        """The cycles of the transpose that an NCHW input or output needs."""
        nhwc = tuple(shape[axis] for axis in (0, 2, 3, 1))
        source, order, result = (
            (nhwc, (0, 3, 1, 2), shape) if leaving else (shape, (0, 2, 3, 1), nhwc)
        )
        editor = scratch_graph([source], "int8")
        (image,) = editor.mirror.nodes
        editor.set_output(0, build.take_steps(editor, image, [Step(result, order)], image))
        price = self.try_price(editor.finish())
        return price.estimate.cycles if price else 0


def _is_the_users(mirror: Mirror) -> bool:
    return mirror.edit is None and mirror.origin is not None
