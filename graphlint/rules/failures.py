"""What can go wrong outside a graph. A rule that `explains` one gets it as `context.failure`."""

from __future__ import annotations

from dataclasses import dataclass

from ..errors import ToolFailed
from ..ir.mirror import Node


@dataclass(frozen=True)
class Crash:
    """The toolchain raised `error`."""

    error: BaseException
    pass_name: str | None
    node: Node | None


@dataclass(frozen=True)
class Unexplained:
    """A crash that no rule has found the cause of."""

    crash: Crash


@dataclass(frozen=True)
class Mismatch:
    """The lowered program computes something else. `node` is the first operator that diverges."""

    description: str
    node: Node | None


@dataclass(frozen=True)
class Divergence:
    """A lowering was run to test a rule's suspicion, and its results are wrong."""

    description: str


@dataclass(frozen=True)
class BrokenRule:
    """A rule raised, or broke its contract. `problem` goes on from the rule's name."""

    rule: str
    plugin: str | None
    problem: str


Failure = Crash | Unexplained | Mismatch | Divergence | BrokenRule | ToolFailed
