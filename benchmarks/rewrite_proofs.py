"""Is the proof of graphlint's TOSA rewrites sound, and how often does it succeed?

python benchmarks/rewrite_proofs.py [--count 500] [--first SEED] [--rare]

Each graph is rewritten by `--fix`, and in each way that a search may try. Then one constant of each
result is changed by one unit. The TOSA reference model is the judge.
"""

from __future__ import annotations

import argparse
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from proofs import ROUNDS, in_a_constant
from random_graphs import RandomGraph
from rare_graphs import RareGraph
from streams import oracle_for

from graphlint.engine.examine import examine
from graphlint.engine.prove import Proof
from graphlint.errors import Declined
from graphlint.ir.mirror import Mirror
from graphlint.native.worker import shared_worker
from graphlint.rewrite.editor import Editor
from graphlint.rules import Context
from graphlint.rules.registry import all_forms
from graphlint.search import bands, parts, regions
from graphlint.settings import Settings
from graphlint.target import NPUS
from graphlint.tosa import reference, stretches
from graphlint.tosa.equality import obstacle_to_proof
from graphlint.tosa.probes import KINDS, probes

Way = tuple[str, Callable[[], Mirror | Editor | None]]


def _ways(graph: Mirror, seed: int) -> Iterator[Way]:
    context = Context(Settings(fix=True), oracle=oracle_for(NPUS[seed % len(NPUS)]))
    yield "--fix", lambda: examine(graph, context, lambda _, new, __: Proof(new)).mirror
    for form in all_forms():
        for node in (node for node in graph.nodes if node.inputs):
            yield from ((form.name, partial(rewrite, graph, node)) for rewrite in form.rewrites)
    for run in bands.runs(graph, [node.name for node in graph.nodes[: len(graph.nodes) // 2]]):
        yield "bands", partial(bands.in_bands, graph, run, 3)
    for region in regions.regions(graph, graph.by_name.keys()):
        for cut in (cut for cut in regions.cuts(graph, region) if parts.finest(graph, cut) > 1):
            yield "parts", partial(parts.in_parts, graph, cut, 2, "u55")


def _rewritten(graph: Mirror, seed: int, chance: random.Random) -> dict[str, Mirror]:
    """One result of each way that applies."""
    ways, results = list(_ways(graph, seed)), {}
    chance.shuffle(ways)
    for name, way in ways:
        try:
            if name not in results and (made := way()) and made is not graph:
                results[name] = made.finish() if isinstance(made, Editor) else made
        except Declined:
            continue
    return results


def _bits(graph: Mirror) -> list[list[bytes] | None]:
    """Empty for a graph that the reference model does not take."""
    try:
        runs = reference.run(graph, probes(graph, (*KINDS, "extremes") * ROUNDS), shared_worker())
    except Declined:
        return []
    return [outputs and [output.tobytes() for output in outputs] for outputs in runs]


def _is_proved(old: Mirror, new: Mirror) -> bool:
    """By the prover alone: a probe that runs before it would hide its faults."""
    try:
        reference.require_valid(new, shared_worker())
    except Declined:
        return False
    return obstacle_to_proof(old, new) is None


def outcomes(seed: int, rare: bool = False) -> Iterator[tuple[str, bool, bool]]:
    """The way, whether the judge finds the same bits, and whether that is proved."""
    graph, chance = (RareGraph if rare else RandomGraph)(seed).mirror(), random.Random(seed)
    if not any(wanted := _bits(graph)):
        return
    for way, result in _rewritten(graph, seed, chance).items():
        changed = in_a_constant(result, chance)
        for name, new in [(way, result), *[("changed", changed)] * (changed is not result)]:
            bits = _bits(new)
            is_alike = bool(bits) and all(old == got for old, got in zip(wanted, bits) if old)
            yield name, is_alike, _is_proved(graph, new)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--rare", action="store_true")
    arguments = parser.parse_args()
    # As in proofs.py.
    stretches.MAX_ELEMENTS = 1 if arguments.rare else stretches.MAX_ELEMENTS
    counts: Counter[tuple[str, bool, bool]] = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        for outcome in outcomes(seed, arguments.rare):
            counts[outcome] += 1
            print(seed, *outcome, sep="\t", file=sys.stderr, flush=True)
    for (way, is_alike, proved), count in sorted(counts.items()):
        print(
            f"{count:6}  {way}: {'alike' if is_alike else 'differs'}, {'not ' * (not proved)}proved"
        )
    return int(any(proved and not is_alike for _, is_alike, proved in counts))


if __name__ == "__main__":
    sys.exit(main())
