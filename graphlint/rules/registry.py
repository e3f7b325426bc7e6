"""Finding rules and fixers through their entry points."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from ..errors import GraphlintError, first_line, nearest
from .declarations import Fixer, Mistake, Rule
from .forms import Form

T = TypeVar("T", Rule, Fixer, Form)
_DISTRIBUTION = "graphlint-executorch"


@cache
def all_rules() -> dict[str, Rule]:
    return dict(sorted(_discover("graphlint.rules", Rule).items()))


@cache
def all_fixers() -> dict[str, Fixer]:
    return _discover("graphlint.fixers", Fixer)


@cache
def all_forms() -> list[Form]:
    return list(_discover("graphlint.fixers", Form).values())


def free_forms() -> list[Form]:
    """Those with no fixer beside them, so that no rule knows where they pay."""
    offering = {fixer.fix.__module__ for fixer in all_fixers().values()}
    return [form for form in all_forms() if form.module not in offering]


@cache
def plugin_fixers() -> dict[str, Fixer]:
    """Plain `check` is spared the import of graphlint's own."""
    return _discover("graphlint.fixers", Fixer, own=False)


def find_rule(name: str) -> Rule:
    if name not in all_rules():
        raise GraphlintError(f"unknown rule '{name}'{nearest(name, all_rules())}")
    return all_rules()[name]


def _discover(group: str, kind: type[T], own: bool = True) -> dict[str, T]:
    found: dict[str, T] = {}
    for entry in entry_points(group=group):
        is_own = entry.name == "graphlint" and entry.dist and entry.dist.name == _DISTRIBUTION
        if is_own and not own:
            continue
        for member in _members(entry, kind):
            declared = replace(member, plugin=None if is_own else entry.value)
            if replace(found.setdefault(member.name, declared), plugin=None) != member:
                raise Mistake(f"plugin {entry.value} defines '{member.name}' a second time")
            if kind is Fixer and member.name not in all_rules():
                hint = nearest(member.name, all_rules())
                raise Mistake(f"plugin {entry.value} fixes the unknown rule '{member.name}'{hint}")
    return found


def _members(entry: EntryPoint, kind: type[T]) -> Iterator[T]:
    """An entry point names a rule or fixer, a module of them, or a package of such modules."""
    try:
        loaded = entry.load()
        modules: list[object] = [loaded]
        for inner in pkgutil.iter_modules(getattr(loaded, "__path__", [])):
            modules.append(importlib.import_module(f"{loaded.__name__}.{inner.name}"))
    except Exception as error:
        cause = error if isinstance(error, Mistake) else first_line(error)
        raise Mistake(f"plugin {entry.value} failed: {cause}") from error
    members = [loaded, *(member for module in modules for member in vars(module).values())]
    return (member for member in members if isinstance(member, kind))
