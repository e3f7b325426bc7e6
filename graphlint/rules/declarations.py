"""Declaring a rule, its faults and its fixer."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Generic, cast

from ..errors import GraphlintError, nearest
from ..findings import SEVERITIES
from ..ir.mirror import STAGES, Mirror, Node
from ..rewrite.editor import Editor
from .context import Context, Event

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Plan = TypeVar("Plan", default=Any)
else:
    from typing import TypeVar

    Plan = TypeVar("Plan")


class Mistake(GraphlintError):
    """A rule or a fixer is written wrongly."""


@dataclass
class Fault(Generic[Plan]):
    """What a check yields. The first node with a source line locates it.

    `fix` says what the rule's fixer would do, if it can, and `plan` is handed to that fixer.
    `notes` are shown in order under their labels, such as `why` and `help`. Faults of one
    `kind` from one source line become one finding. `operator` stands in for the first node's.
    """

    message: str
    nodes: Sequence[Node] = ()
    severity: str = "warning"
    notes: Mapping[str, str] = field(default_factory=dict)
    fix: str | None = None
    unsafe: bool = False
    plan: Plan = cast(Any, None)  # noqa: RUF009
    cycles: int | None = None
    kind: str = ""
    operator: str | None = None
    #: Like `kind`, but it also keeps findings from different stages apart.
    topic: str = ""
    #: A small TOSA graph that shows the fault, for a bug report.
    evidence: Mirror | None = None
    #: Only an opportunity: it is reported only if the fixer changes something.
    only_if_fixed: bool = False
    #: Whether it is the whole graph's, and the same fault wherever a fix leaves its causes.
    is_of_whole: bool = False
    #: The pass at fault, where the rule knows it.
    introduced_by: str | None = None

    def __post_init__(self) -> None:
        self.severity = _one_of(SEVERITIES, self.severity, "severity")
        self.nodes = [self.nodes] if isinstance(self.nodes, Node) else list(self.nodes)
        if not all(isinstance(node, Node) for node in self.nodes):
            raise Mistake("a fault's `nodes` must be the graph's nodes themselves")
        if not isinstance(self.notes, Mapping):
            raise Mistake("a fault's `notes` must map labels to text")
        if not isinstance(self.fix, str | None):
            raise Mistake("a fault's `fix` must be text that says what the fixer does")


Check = Callable[[Mirror, Context], Iterable[Fault[Any]]]
Fix = Callable[[Editor, Sequence[Fault[Any]], Context], None]


class Phase(IntEnum):
    """Fixers run phase by phase, and by name within one."""

    #: Edits that undo all earlier ones, or that torch needs before it accepts any.
    FIRST = 0
    BOUNDARY = 10
    STRUCTURE = 20
    VALUES = 50
    SIMPLIFY = 60
    CALLING_CONVENTION = 65
    OPERATORS = 70
    FUSION = 75
    PLACEMENT = 80
    #: The transposes that all other fixes have left get their layout and their cheapest form.
    TRANSPOSES = 90
    #: After every cost fix, since any later edit would change Vela's schedule.
    MEMORY = 1000


@dataclass(frozen=True)
class Rule:
    name: str
    stages: tuple[str, ...]
    check: Check
    documentation: str
    cost: bool = False
    nested: bool = False
    reads_malformed: bool = False
    events: Collection[Event] = ()
    revised_at: Collection[Event] = ()
    explains: tuple[type, ...] = ()
    yields_to: Collection[str] = ()
    least_cycles: int = 0
    about_floats: bool = False
    #: The entry point that a third party's rule came from.
    plugin: str | None = None

    @property
    def summary(self) -> str:
        return " ".join(self.documentation.split("\n\n")[0].split())

    def is_due(self, stage: str, context: Context) -> bool:
        if not context.settings.runs(self.name) or (self.stages and stage not in self.stages):
            return False
        if context.failure is not None:
            return isinstance(context.failure, self.explains)
        return context.event in self.events or (context.event.is_for_all and bool(self.stages))


@dataclass(frozen=True)
class Fixer:
    name: str
    fix: Fix
    order: int
    safety: str = "safe"
    plugin: str | None = None


def rule(
    name: str, stages: Sequence[str], *, cost: bool = False, nested: bool = False,
    reads_malformed: bool = False, events: Collection[Event] = (),
    revised_at: Collection[Event] = (), explains: tuple[type, ...] = (),
    yields_to: Collection[str] = (), least_cycles: int = 0, about_floats: bool = False,
) -> Callable[[Check], Rule]:  # fmt: skip
    """Declare a rule. Its module's docstring is its documentation.

    A `cost` rule's findings are about speed alone. A `nested` one also runs on branches and loops,
    and one that `reads_malformed` graphs also where names do not resolve. `events` are further
    moments at which it runs. At those in `revised_at`, its earlier warnings are withdrawn first.
    After a failure of a type that it `explains`, it runs again, and may then confirm its fault.
    Its warnings go where a rule that it `yields_to` tells the same line. A cost below
    `least_cycles` is reported only once it is fixed. One that is `about_floats` is quiet in the
    modules that are left in float on purpose.
    """
    if not isinstance(name, str):
        raise Mistake("`@rule` needs a name and stages: `@rule('my-rule', ['export'])`")
    words = stages.replace(",", " ").split() if isinstance(stages, str) else stages
    known = tuple(_one_of(STAGES, word, f"stage of rule '{name}'") for word in words)
    if not (known or events or explains):
        raise Mistake(f"rule '{name}' has no stage, so it would never run")

    def declare(check: Check) -> Rule:
        text = inspect.getdoc(sys.modules[check.__module__]) or name
        when = reads_malformed, events, revised_at, explains, yields_to, least_cycles
        return Rule(name, known, check, text, cost, nested, *when, about_floats)

    return declare


def fixer(
    name: str, *, phase: Phase = Phase.VALUES, order: int | None = None, safety: str = "safe"
) -> Callable[[Fix], Fixer]:
    """Declare the fixer of a rule. `order` is a place among the phases' numbers.

    `safety` is for the docs: each fault says whether its own fix is unsafe.
    """
    if not isinstance(name, str):
        raise Mistake("`@fixer` needs its rule's name: `@fixer('my-rule')`")
    return lambda fix: Fixer(name, fix, phase if order is None else order, safety)


def _one_of(choices: Sequence[str], word: object, what: str) -> str:
    if (plain := str(word).strip().lower()) not in choices:
        hint = nearest(plain, choices) or f"; choose from {', '.join(choices)}"
        raise Mistake(f"{word!r} is no {what}{hint}")
    return plain
