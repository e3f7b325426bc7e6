"""Watching pass managers: leaving passes out, and naming the pass that changed a graph or raised."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from ..progress import detail
from . import hooks


@dataclass
class PassWatcher:
    skipped: Collection[str] = ()
    #: Gets a pass's name, and the program or module that it gave. Passes inside passes are not shown.
    after_each: Callable[[str, Any], None] | None = None
    #: The pass that has raised.
    failed: str | None = None
    _depth: int = 0

    def watching(self) -> AbstractContextManager[None]:
        return hooks.installed({hooks.GRAPH_PASSES: self._run, hooks.PROGRAM_PASSES: self._run})

    def _run(self, original: Callable[..., Any], manager: Any, *args: Any, **kwargs: Any) -> Any:
        passes = manager.passes
        manager.passes = [self._watched(step) for step in passes if _name(step) not in self.skipped]
        try:
            return original(manager, *args, **kwargs)
        finally:
            manager.passes = passes

    def _watched(self, step: Any) -> Any:
        name = _name(step)

        def run(subject: Any) -> Any:
            detail(name)
            self._depth += 1
            try:
                result = step(subject)
            except Exception:
                self.failed = name if self._depth == 1 or not self.failed else self.failed
                raise
            finally:
                self._depth -= 1
            if self.after_each and not self._depth:
                program = getattr(result, "exported_program", None)
                self.after_each(name, program or getattr(result, "graph_module", subject))
            return result

        run.__name__ = name
        # Newer managers tell passes over whole programs from passes over graphs by their class.
        bases = (c for c in type(step).__mro__ if c.__name__ == "ExportedProgramPassBase")
        methods = dict.fromkeys(("__call__", "call"), lambda _, subject: run(subject))
        return type(name, (base,), methods)() if (base := next(bases, None)) else run


def _name(step: Any) -> str:
    step = getattr(step, "graph_pass", step)
    return str(getattr(step, "__name__", type(step).__name__))
