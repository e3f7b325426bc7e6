"""What an exception from the toolchain says about the node that it stopped at."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from typing import Any

from torch import fx

from ...errors import GraphlintError, first_line
from ...ir.mirror import Node
from ...ir.operators import canonical
from ...reports.report import LintError
from ...rules.failures import Crash
from ..fx.reader import source_of, target_name


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An exception and those behind it: pass managers wrap what their passes raise."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def lint_error_in(error: BaseException) -> LintError | None:
    return next((cause for cause in causes(error) if isinstance(cause, LintError)), None)


def machine_failure(error: BaseException) -> GraphlintError | None:
    """A full disk or a bad setting is no fault of the model's."""
    for cause in causes(error):
        if isinstance(cause, GraphlintError):
            return GraphlintError(str(cause))
        if isinstance(cause, OSError | MemoryError):
            return GraphlintError(f"the lowering stopped at {first_line(cause)}")
    return None


def describe(error: BaseException, pass_name: str | None) -> Crash:
    chain = list(causes(error))
    frames = [frame for cause in chain for frame, _ in traceback.walk_tb(cause.__traceback__)]
    ours = [
        frame for frame in frames if not frame.f_globals.get("__name__", "").startswith("graphlint")
    ]
    node = next(filter(None, (_node_in(frame.f_locals) for frame in reversed(ours))), None)
    return Crash(chain[-1], pass_name, node)


def _node_in(variables: dict[str, Any]) -> Node | None:
    for name in ("node", "n"):
        node = variables.get(name)
        if isinstance(node, fx.Node) and node.op == "call_function":
            target = target_name(node.target)
            return Node(node.name, canonical(target), target, source=source_of(node.meta))
    return None
