"""What can go wrong outside a graph. A rule that `explains` one gets it as `context.failure`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..errors import ToolFailed
from ..ir.mirror import Mirror, Node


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
    """A program computes something other than the one before it, first at `nodes` of `graph`."""

    description: str
    nodes: tuple[Node, ...] = ()
    graph: Mirror | None = None
    #: The name of the wrong program.
    link: str = ""
    #: The pass after which it was seen, where each was compared.
    after_pass: str | None = None
    #: Searches for a pass without which the programs agree.
    guilty: Callable[[], str | None] = lambda: None
    #: The rules that have reported an error so far.
    reported: frozenset[str] = frozenset()
    #: Operand values and both results. None where there are no values, as when a program raises.
    counterexample: str | None = None


@dataclass(frozen=True)
class Divergence:
    """A delegate's results are wrong from `nodes` on, and a rule may know why."""

    description: str
    nodes: tuple[Node, ...] = ()


@dataclass(frozen=True)
class Unverified:
    """A link or a goal of the user's could not be tested."""

    subject: str
    reason: str
    is_goal: bool = False


@dataclass(frozen=True)
class BrokenRule:
    """A rule raised, or broke its contract. `problem` goes on from the rule's name."""

    rule: str
    plugin: str | None
    problem: str


Failure = Crash | Unexplained | Mismatch | Divergence | Unverified | BrokenRule | ToolFailed
