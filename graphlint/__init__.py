"""A verifier, linter and autofixer for PyTorch programs on their way to Arm's Ethos-U NPUs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .api import FixResult, accuracy, add_arguments, check, fix, fix_option, guard
from .errors import GraphlintError
from .findings import Finding
from .reports.report import LintError, Report

if TYPE_CHECKING:
    from .adapters import LintPartitioner, LintPass
    from .commands.simulate import Simulator

__all__ = [
    "Finding", "FixResult", "GraphlintError", "LintError", "LintPartitioner", "LintPass", "Report",
    "Simulator", "accuracy", "add_arguments", "check", "fix", "fix_option", "guard",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """These need numpy or ExecuTorch, so they load on first use."""
    if name == "Simulator":
        from .commands.simulate import Simulator

        return Simulator
    if name not in ("LintPartitioner", "LintPass"):
        raise AttributeError(f"module 'graphlint' has no attribute '{name}'")
    from .extra import require

    require(f"graphlint.{name}")
    from . import adapters

    return getattr(adapters, name)
