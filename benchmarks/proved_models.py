"""Public architectures, lowered with fixes: how many are proved whole, and what is only tested.

python benchmarks/proved_models.py [--count 50] [--first SEED] [--jobs 2] [--bits 16]
"""

from __future__ import annotations

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
import zoo
from seeded import Outcome, main

import graphlint

NAMES = list(zoo.ZOO)[::2]


def judge(seed: int, bits: str = "8") -> Outcome:
    """Seeds take every other architecture on Ethos-U55 and then on Ethos-U85."""
    name, target = NAMES[seed // 2], (lowering.U55, lowering.U85)[seed % 2]
    program, label = zoo.exported(name), f"{seed} {name}"
    ignore = ["float-io", "boundary-transpose"]
    try:
        with graphlint.guard(fix=True, unsafe_fixes=True, ignore=ignore, no_cache=True) as report:
            lowering.lower(
                lowering.quantize(program, target, bits=int(bits)), target
            ).to_executorch()
    except graphlint.LintError as error:
        told = "; ".join(f"{f.rule}: {f.message}" for f in error.report.errors)
        return Outcome(label, f"{target}: stopped ({error.report.verdict})", told)
    proved = report.proved
    assert proved
    links = "both links" if proved.operators == proved.of else "the last link"
    state = f"proved on {links}" if report.links["pte"].proved else "not proved"
    detail = f"{proved.operators} of {proved.of}: {'; '.join(proved.tested)}"
    return Outcome(label, f"{target}: {report.verdict}, {state}", detail)


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 2 * len(NAMES), per_process=20, bits="8"))
