"""What a rule and a fixer are, and how they are found."""

from __future__ import annotations

import difflib
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, TypeVar

from .errors import GraphlintError, first_line
from .ir.mirror import Mirror, Node

if TYPE_CHECKING:
    from .rewrite.editor import Editor
    from .settings import Settings
    from .vela.oracle import Oracle

T = TypeVar("T")


@dataclass
class Fault:
    """What a check yields. The first node with a source line locates it.

    `fix` says what the rule's fixer would do, if it can, and `plan` is handed to that fixer.
    `notes` are shown in order under their labels, such as `why` and `help`. Faults of one
    `kind` from one source line become one finding.
    """

    message: str
    nodes: Sequence[Node] = ()
    severity: str = "warning"
    notes: Mapping[str, str] = field(default_factory=dict)
    fix: str | None = None
    unsafe: bool = False
    plan: Any = None
    cycles: int | None = None
    kind: str = ""


@dataclass(frozen=True)
class Context:
    """What a check may know besides the graph.

    `before` is the same program earlier on. `oracle` asks Vela, and is there at the `tosa` stage
    of a lowering for Ethos-U. `event` says where a lowering is: `quantized`, `transformed`,
    `delegated` or `emitting`. `failure` is what went wrong outside the graph, if anything.
    """

    settings: Settings
    lowering: bool = False
    for_npu: bool = False
    event: str = ""
    before: Mirror | None = None
    oracle: Oracle | None = None
    failure: Any = None


Check = Callable[[Mirror, Context], Iterable[Fault]]
Fix = Callable[["Editor", Sequence[Fault], Context], None]


@dataclass(frozen=True)
class Rule:
    name: str
    stages: tuple[str, ...]
    check: Check
    documentation: str
    cost: bool
    nested: bool

    @property
    def summary(self) -> str:
        return " ".join(self.documentation.split("\n\n")[0].split())


@dataclass(frozen=True)
class Fixer:
    name: str
    fix: Fix
    order: int


def rule(
    name: str, stages: Sequence[str], *, cost: bool = False, nested: bool = False
) -> Callable[[Check], Rule]:
    """Declare a rule. Its module's docstring is its documentation.

    A `cost` rule's findings are about speed alone. A `nested` one also runs on branches and loops.
    """

    def declare(check: Check) -> Rule:
        text = inspect.getdoc(sys.modules[check.__module__]) or name
        return Rule(name, tuple(stages), check, text, cost, nested)

    return declare


def fixer(name: str, *, order: int = 50) -> Callable[[Fix], Fixer]:
    """Declare the fixer of a rule. Fixers with a lower `order` run first."""
    return lambda fix: Fixer(name, fix, order)


@cache
def all_rules() -> dict[str, Rule]:
    return dict(sorted((found.name, found) for found in _discover("graphlint.rules", Rule)))


@cache
def all_fixers() -> dict[str, Fixer]:
    return {found.name: found for found in _discover("graphlint.fixers", Fixer)}


def find_rule(name: str) -> Rule:
    if name not in all_rules():
        raise GraphlintError(f"unknown rule '{name}'{nearest(name, all_rules())}")
    return all_rules()[name]


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message that suggests the closest choice."""
    close = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0.5)
    return f"; did you mean '{close[0]}'?" if close else ""


def _discover(group: str, kind: type[T]) -> Iterator[T]:
    seen: dict[str, Any] = {}
    for entry in entry_points(group=group):
        try:
            modules = [package := entry.load()]
            for inner in pkgutil.iter_modules(getattr(package, "__path__", [])):
                modules.append(importlib.import_module(f"{package.__name__}.{inner.name}"))
        except Exception as error:
            raise GraphlintError(f"plugin {entry.value} failed: {first_line(error)}") from error
        members: list[Any] = [m for module in modules for m in vars(module).values()]
        for member in members:
            name = getattr(member, "name", "") if isinstance(member, kind) else None
            if name is None or seen.get(name) is member:
                continue
            if seen.setdefault(name, member) is not member:
                raise GraphlintError(f"plugin {entry.value} defines '{name}' a second time")
            yield member
