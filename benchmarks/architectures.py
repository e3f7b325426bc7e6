"""Public architectures under the guard: no false error, and how many are wholly on the NPU.

python benchmarks/architectures.py [--count 100] [--first SEED] [--jobs 2]
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
import zoo
from seeded import Outcome, main

import graphlint

_PLUMBING = "quantize", "delegate", "getitem", "assert"
#: Stock's wrong results are told, and its placement still counts.
_WRONG = "miscompiled-delegate", "lost-activation", "result-mismatch"


def lowered(program: Any, target: str, **options: Any) -> tuple[str, str]:
    """Where the model runs with its verdict, and what is on the CPU or wrong. Float inputs and outputs stay."""
    ignore = ["float-io", "boundary-transpose"]
    options["severity"] = {} if options else dict.fromkeys(_WRONG, "warning")
    try:
        with graphlint.guard(ignore=ignore, no_cache=True, **options) as report:
            edge = lowering.lower(lowering.quantize(program, target), target)
            names = [node.name.removeprefix("aten_") for node in lowering.calls(edge)]
            delegates = lowering.delegates(edge)
            edge.to_executorch()
    except graphlint.LintError as error:
        return "stopped", "; ".join(f"{f.rule}: {f.message}" for f in error.report.errors)
    on_cpu = {n.rstrip("_0123456789") for n in names if not any(w in n for w in _PLUMBING)}
    errors = [
        f for f in report.findings if f.severity == "error" or f.rule in (*_WRONG, "unverified")
    ]
    told = {f"[{f.rule}: {'mended' if f.fixed else f.message}]" for f in errors}
    place = "split" if delegates != 1 else "one delegate" if on_cpu else "whole"
    return f"{place} ({report.verdict})", " ".join(sorted(on_cpu | told))


def judge(seed: int) -> Outcome:
    """Seeds take each architecture on Ethos-U55 and then on Ethos-U85."""
    name, target = list(zoo.ZOO)[seed // 2], (lowering.U55, lowering.U85)[seed % 2]
    program = zoo.exported(name)
    stock, left = lowered(program, target)
    fixed, still_left = lowered(program, target, fix=True, unsafe_fixes=True)
    is_broken = fixed == "stopped" and stock != "stopped"
    verdict = "broken by a fix" if is_broken else f"{target}: {stock}, then {fixed}"
    return Outcome(f"{seed} {name}", verdict, f"{left} -> {still_left}")


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 2 * len(zoo.ZOO), per_process=20))
