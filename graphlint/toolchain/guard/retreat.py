"""Where a lowering fails after an edit that it could do without, going on without that edit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from ...errors import first_line
from ...ir.mirror import STAGES
from ...reports.report import LintError
from ..session import Session
from .crashes import causes

#: Beyond this many rules, all their fixes are left out together.
_TRIED_ALONE = 3


@dataclass(frozen=True)
class _Chain:
    """The calls that led to a program manager, from the exported program on."""

    run: Callable[[], Any]
    restore_report: Callable[[], None]
    rules: dict[str, str]


class Retreat:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.chains: WeakKeyDictionary[Any, _Chain] = WeakKeyDictionary()

    def call(self, entry: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """One call of the user's. Its first argument may be what an earlier one gave."""
        session = self.session
        earlier = self.chains.get(args[0]) if args and _is_manager(args[0]) else None

        def run() -> Any:
            return entry(earlier.run(), *args[1:], **kwargs) if earlier else entry(*args, **kwargs)

        restore = earlier.restore_report if earlier else session.ledger.snapshot()
        chain, known = (
            _Chain(run, restore, dict(earlier.rules) if earlier else {}),
            len(session.optional_fixes),
        )
        try:
            result, failure = entry(*args, **kwargs), None
        except LintError as error:
            result, failure = None, error
        chain.rules.update((fix.rule, fix.stage) for fix in session.optional_fixes[known:])
        if failure:
            result = self.without_fixes(chain, failure)
        if _is_manager(result):
            self.chains[result] = chain
        return result

    def without_fixes(self, chain: _Chain, failure: LintError) -> Any:
        session = self.session
        errors = session.report.errors
        latest = max((STAGES.index(error.stage) for error in errors), default=0)
        rules = [rule for rule, stage in chain.rules.items() if STAGES.index(stage) <= latest]
        if not rules:
            raise failure
        *_, cause = causes(failure)
        reason = errors[0].message if cause is failure and errors else first_line(cause)
        as_it_failed = session.ledger.snapshot()
        alone = [[rule] for rule in rules] if 1 < len(rules) <= _TRIED_ALONE else []
        for left_out in (*alone, rules):
            chain.restore_report()
            session.withheld |= dict.fromkeys(
                left_out, f"the lowering fails with this fix: {reason}"
            )
            try:
                return chain.run()
            except LintError:
                for rule in left_out:
                    del session.withheld[rule]
        as_it_failed()
        raise failure


def _is_manager(value: Any) -> bool:
    return hasattr(value, "_edge_programs")
