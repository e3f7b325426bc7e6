"""Random graphs through Vela, with each stream held to the TOSA reference model and repaired.

python benchmarks/streams.py [--count 2000] [--first SEED] [--jobs 2]
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
from collections import Counter

from random_graphs import RandomGraph

from graphlint.engine.examine import examine
from graphlint.engine.prove import Proof
from graphlint.ir.mirror import Mirror
from graphlint.native.worker import shared_worker
from graphlint.rules import Context
from graphlint.settings import Settings
from graphlint.target import NPUS, family
from graphlint.tosa.equality import require_equal
from graphlint.vela.oracle import Oracle
from graphlint.vela.verdict import judge

SYSTEMS = {
    "u55": ("Ethos_U55_High_End_Embedded", ["Shared_Sram", "Sram_Only"]),
    "u65": ("Ethos_U65_High_End", ["Shared_Sram", "Sram_Only", "Dedicated_Sram_384KB"]),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", ["Shared_Sram", "Sram_Only", "Dedicated_Sram_384KB"]),
}


def oracle_for(target: str, turn: int = 0) -> Oracle:
    system, modes = SYSTEMS[family(target)]
    flags = f"--accelerator-config={target} --config=Arm/vela.ini --output-format=raw"
    flags += f" --system-config={system} --memory-mode={modes[turn % len(modes)]}"
    return Oracle([flags, "--optimise=Size" * (turn % 5 == 4)], shared_worker())


def prove(old: Mirror, new: Mirror, unsafe: bool) -> Proof:
    require_equal(old, new, shared_worker())
    return Proof(new)


def outcome(seed: int) -> tuple[int, str, str]:
    """Seeds take the eleven NPUs and their memory modes in turn."""
    graph = RandomGraph(seed).mirror()
    oracle = oracle_for(NPUS[seed % len(NPUS)], seed // len(NPUS))
    verdict = judge(graph, oracle)
    if not verdict.wrong:
        kind = (
            "exact" if verdict.is_right else "not checked" if oracle.try_price(graph) else "refused"
        )
        return seed, kind, verdict.unknown or ""
    context = Context(Settings(select=("miscompiled-delegate",), fix=True), oracle=oracle)
    result = examine(graph, context, prove)
    is_repaired = judge(result.mirror, oracle).is_right
    operators = [
        line.partition(" ")[0] for line in result.findings[0].notes.get("operators", "").split("\n")
    ]
    detail = f"{oracle.target} {' '.join(operators)}: {verdict.wrong}"
    return seed, "wrong, repaired" if is_repaired else "wrong, an error", detail


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    kinds: Counter[str] = Counter()
    with multiprocessing.get_context("spawn").Pool(arguments.jobs) as pool:
        for row in pool.imap(outcome, range(arguments.first, arguments.first + arguments.count)):
            kinds[row[1]] += 1
            print(*row, sep="\t", flush=True, file=sys.stderr)
    for kind, count in kinds.most_common():
        print(f"{count:6}  {kind}")


if __name__ == "__main__":
    main()
