"""Is the proof of a command stream sound, and how often does it succeed?

python benchmarks/proofs.py graphs [--count 500] [--first SEED] [--rare]
python benchmarks/proofs.py changes [--count 1000] [--first SEED] [--rare] [--judge CHECKOUT]

Graphs run on the TOSA reference model, and streams on the executor. With `--judge`, that is the
executor of another checkout, which shares no code with this one's prover.
"""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import random
import sys
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from random_graphs import RandomGraph
from rare_graphs import RareGraph
from streams import oracle_for

from graphlint.errors import Declined
from graphlint.ethosu import isa
from graphlint.ethosu.executor import Executor
from graphlint.ir.delegate import Blob
from graphlint.ir.mirror import Constant, Mirror
from graphlint.native.worker import shared_worker
from graphlint.target import NPUS
from graphlint.tosa import reference, stretches
from graphlint.tosa.probes import KINDS, probes
from graphlint.vela.streams import fits, obstacle_to_proof, typed_as

#: The probes, each this many times with other numbers.
ROUNDS = 8


@cache
def _modules(checkout: str | None) -> tuple[Any, Any]:
    package = "judge" if checkout else "graphlint"
    if checkout:
        spec = importlib.util.spec_from_file_location(
            package, Path(checkout, "graphlint/__init__.py")
        )
        sys.modules[package] = importlib.util.module_from_spec(spec)
    return tuple(
        importlib.import_module(f"{package}.ethosu.{name}") for name in ("executor", "isa")
    )


def compiled(seed: int, rare: bool) -> tuple[Mirror, Blob | None]:
    """Seeds take the eleven NPUs and their memory modes in turn."""
    graph = (RareGraph if rare else RandomGraph)(seed).mirror()
    price = oracle_for(NPUS[seed % len(NPUS)], seed // len(NPUS)).try_price(graph)
    return graph, price.blob if price and fits(price.blob, graph) else None


def is_proved(blob: Blob, graph: Mirror) -> bool:
    try:
        return obstacle_to_proof(Executor(blob), graph) is None
    except (isa.BadStream, isa.NotModelled):
        return False


def seen(blob: Blob, graph: Mirror, checkout: str | None) -> str:
    """What running both shows."""
    executors, errors = _modules(checkout)
    outcome = "not run"
    try:
        executor = executors.Executor(blob)
        for inputs in probes(graph, (*KINDS, "extremes") * ROUNDS):
            if not (wanted := reference.outputs(graph, shared_worker(), inputs)):
                continue
            results = executor.run([value.tobytes() for value in inputs])
            if not all(
                np.array_equal(typed_as(a, b.dtype), b.ravel()) for a, b in zip(results, wanted)
            ):
                return "wrong"
            outcome = "right"
    except (errors.BadStream, errors.NotModelled):
        return "wrong"
    except Declined:
        return "not run"
    return outcome


def of_graph(
    seed: int, rare: bool = False, checkout: str | None = None
) -> tuple[str, str, bool] | None:
    graph, blob = compiled(seed, rare)
    return blob and ("graph", seen(blob, graph, checkout), is_proved(blob, graph))


def in_a_constant(graph: Mirror, chance: random.Random) -> Mirror:
    sites = [
        (n, key)
        for n in graph.nodes
        for key, v in n.args.items()
        if isinstance(v, Constant | bytes)
    ]
    if not sites:
        return graph
    node, key = chance.choice(sites)
    old = node.args[key]
    data, dtype = (old.data, old.dtype) if isinstance(old, Constant) else (old, node.dtype)
    new = _one_off(
        data, width := int(dtype[3:]) // 8, chance.randrange(len(data) // width) * width, chance
    )
    changed = replace(
        node, args={**node.args, key: replace(old, data=new) if isinstance(old, Constant) else new}
    )
    return replace(graph, nodes=[changed if n is node else n for n in graph.nodes])


def _one_off(data: bytes, width: int, at: int, chance: random.Random) -> bytes:
    value = int.from_bytes(data[at : at + width], "little") + chance.choice([-1, 1])
    return data[:at] + (value % 256**width).to_bytes(width, "little") + data[at + width :]


def _in_the_stream(blob: Blob, is_address: bool, chance: random.Random) -> Blob:
    npu, words = isa.unpack(blob.commands)
    at, sites = blob.commands.index(bytes(words)), []
    for name, _, _ in isa.instructions(npu, words):
        is_long = int.from_bytes(blob.commands[at : at + 2], "little") & isa.LONG
        if is_address == ("base" in name or "stride_" in name or name in ("src", "dst")):
            sites += [(2, at + 2)] * (not is_address) + [(4, at + 4)] * bool(is_long)
        at += 8 if is_long else 4
    return replace(blob, commands=_one_off(blob.commands, *chance.choice(sites), chance))


def of_change(
    seed: int, rare: bool = False, checkout: str | None = None
) -> tuple[str, str, bool] | None:
    """Four seeds share a graph whose stream is proved."""
    (graph, blob), chance = compiled(seed // 4, rare), random.Random(seed)
    if not blob or not is_proved(blob, graph):
        return None
    kind = ("constant of the graph", "constant of the stream", "register", "address")[seed % 4]
    if kind == "constant of the stream" and blob.weights:
        blob = replace(
            blob, weights=_one_off(blob.weights, 1, chance.randrange(len(blob.weights)), chance)
        )
    elif "constant" in kind:
        kind, graph = "constant of the graph", in_a_constant(graph, chance)
    else:
        blob = _in_the_stream(blob, kind == "address", chance)
    return kind, seen(blob, graph, checkout), is_proved(blob, graph)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["graphs", "changes"])
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--rare", action="store_true")
    parser.add_argument("--judge")
    arguments = parser.parse_args()
    # In one run the reference model keeps an unsigned int8 above 127, where its readers should see it
    # below zero. So each tensor leaves it, and comes back in its own type.
    stretches.MAX_ELEMENTS = 1 if arguments.rare else stretches.MAX_ELEMENTS
    judge, counts = of_graph if arguments.what == "graphs" else of_change, Counter()
    seed = arguments.first
    while counts.total() < arguments.count:
        if outcome := judge(seed, arguments.rare, arguments.judge):
            counts[outcome] += 1
            print(seed, *outcome, sep="\t", file=sys.stderr, flush=True)
        seed += 1
    for (kind, shown, proved), count in sorted(counts.items()):
        print(f"{count:6}  {kind}: {shown}, {'proved' if proved else 'not proved'}")
    return any(shown == "wrong" and proved for _, shown, proved in counts)


if __name__ == "__main__":
    sys.exit(main())
