"""Watching pass managers, to name the pass that broke a graph or raised."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..ir.mirror import Mirror
from .fx.reader import mirror_graph, mirror_of


@dataclass
class Recording:
    """The graph after each pass that ran."""

    stage: str
    steps: list[tuple[str, Mirror]] = field(default_factory=list)


def pass_name(step: Any) -> str:
    step = getattr(step, "graph_pass", step)
    return str(getattr(step, "__name__", type(step).__name__))


def delegation_of(op: str, backend_id: str) -> str:
    """A step that can be left out as a pass can, which keeps these operators on the CPU."""
    return f"{backend_id}'s {op}"


class PassWatcher:
    """Knows which pass is running. While `recording`, it mirrors the graph after each one."""

    def __init__(self) -> None:
        self.failed: str | None = None
        self.skipped: frozenset[str] = frozenset()
        self._recording: Recording | None = None
        self._depth = 0

    @contextmanager
    def recording(self, stage: str) -> Iterator[Recording]:
        outer = self._recording, self._depth
        self._recording, self._depth = Recording(stage), 0
        try:
            yield self._recording
        finally:
            self._recording, self._depth = outer

    @contextmanager
    def skipping(self, passes: Collection[str]) -> Iterator[None]:
        outer, self.skipped = self.skipped, self.skipped | set(passes)
        try:
            yield
        finally:
            self.skipped = outer

    def run_manager(
        self, original: Callable[..., Any], manager: Any, *args: Any, **kwargs: Any
    ) -> Any:
        passes = manager.passes
        manager.passes = [
            self._watched(step) for step in passes if pass_name(step) not in self.skipped
        ]
        try:
            return original(manager, *args, **kwargs)
        finally:
            manager.passes = passes

    def _watched(self, step: Any) -> Any:
        name = pass_name(step)

        def run(subject: Any) -> Any:
            self._depth += 1
            try:
                result = step(subject)
            except Exception:
                self.failed = name if self._depth == 1 or not self.failed else self.failed
                raise
            finally:
                self._depth -= 1
            if self._recording and not self._depth:
                self._recording.steps.append(
                    (name, _snapshot(result, subject, self._recording.stage))
                )
            return result

        run.__name__ = name
        # Newer managers tell passes over whole programs from passes over graphs by their class.
        base = next(
            (c for c in type(step).__mro__ if c.__name__ == "ExportedProgramPassBase"), None
        )
        if base is None:
            return run
        methods = dict.fromkeys(("__call__", "call"), lambda _, subject: run(subject))
        return type(name, (base,), methods)()


def _snapshot(result: Any, subject: Any, stage: str) -> Mirror:
    changed = getattr(result, "exported_program", None) or getattr(result, "graph_module", subject)
    return (
        mirror_of(changed, stage)
        if hasattr(changed, "graph_signature")
        else mirror_graph(changed, stage)
    )
