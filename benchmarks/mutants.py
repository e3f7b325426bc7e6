"""Mutation testing of the rules and fixers: each is broken in turn, and its own tests must notice.

python benchmarks/mutants.py [RULE ...]
"""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest

from graphlint.plugin import Fault
from graphlint.rules import all_fixers, all_rules

TESTS = Path(__file__).resolve().parents[1] / "tests" / "rules"


def mutants(name: str) -> Iterator[tuple[str, Any]]:
    rule = all_rules()[name]

    def always(graph: Any, context: Any) -> list[Any]:
        found = list(rule.check(graph, context) or ())
        return found or [Fault("always", graph.nodes[-1:], cycles=10**9 if rule.cost else None)]

    for kind, check in (("never fires", lambda *_: ()), ("always fires", always)):
        yield kind, patch.dict(all_rules(), {name: replace(rule, check=check)})
    if fixer := all_fixers().get(name):
        yield "fixes nothing", patch.dict(all_fixers(), {name: replace(fixer, fix=lambda *_: None)})


if __name__ == "__main__":
    survivors = 0
    for name in sys.argv[1:] or list(all_rules()):
        for kind, mutation in mutants(name):
            with mutation, contextlib.redirect_stdout(io.StringIO()):
                file = TESTS / f"test_{name.replace('-', '_')}.py"
                status = pytest.main(["-xq", "--tb=no", "-p", "no:cacheprovider", str(file)])
            survivors += status != pytest.ExitCode.TESTS_FAILED
            print(name, kind, "noticed" if status == 1 else "SURVIVED", sep="\t", flush=True)
    sys.exit(bool(survivors))
