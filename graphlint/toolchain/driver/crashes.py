"""Turning an exception from the toolchain into a finding, at the node that it stopped at."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator
from typing import Any

from torch import fx

from ...compat.patching import raised_by_toolchain
from ...errors import Declined, GraphlintError, first_line
from ...ir.mirror import Mirror, Node
from ...ir.operators import canonical
from ...reports.report import LintError
from ...rules.failures import Crash, Unexplained
from ..fx.reader import source_of, target_name
from .attempt import Attempt, Stop, only_proposals


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An exception and those behind it: pass managers wrap what their passes raise."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def outcome_of(attempt: Attempt, run: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """A step's result, or else what stopped it. A failure of the machine or of graphlint is raised."""
    try:
        with attempt.passes.watching():
            return run(), None
    except Stop as stop:
        return None, stop
    except GraphlintError:
        raise
    except Exception as error:
        if isinstance(error, Declined) and attempt.choices.workarounds:
            return None, error
        _require_toolchains_fault(error)
        with attempt.postponing_errors():
            _explain(attempt, _describe(error, attempt.passes.failed))
        return None, error


def _require_toolchains_fault(error: Exception) -> None:
    for cause in causes(error):
        # A `LintPass` raises its own.
        if isinstance(cause, LintError):
            raise LintError(cause.report) from error
        if isinstance(cause, GraphlintError):
            raise GraphlintError(str(cause)) from error
        if isinstance(cause, OSError | MemoryError):
            raise GraphlintError(f"the lowering stopped at {first_line(cause)}") from error
    if not raised_by_toolchain(error):
        raise GraphlintError(f"graphlint itself failed: {first_line(error)}") from error


def _explain(attempt: Attempt, crash: Crash) -> None:
    """An error of the same stage is the cause, or a rule knows it, or the crash is reported as it is."""
    if any(finding.stage == attempt.stage for finding in attempt.so_far().errors):
        return
    for graph in attempt.npu_sources:
        found = attempt.examine(graph, attempt.context(failure=crash, for_npu=True), again=True)
        if any(finding.severity == "error" for finding in found.findings):
            return
    context = attempt.context(failure=Unexplained(crash))
    attempt.examine(Mirror(attempt.stage, "aten", [], (), (), ()), context, only_proposals)


def _describe(error: BaseException, pass_name: str | None) -> Crash:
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
