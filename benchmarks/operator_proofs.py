"""Is the proof from a quantized operator to its TOSA sound, and how often does it succeed?

python benchmarks/operator_proofs.py [--count 285] [--first SEED] [--jobs 2] [--bits 16]

Each seed lowers one operator with stock ExecuTorch, and then changes its TOSA graph in several small ways.
The judge runs each graph on the TOSA reference model, and the operator in float64 with no rounding.
"""

from __future__ import annotations

import random
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from proofs import in_a_constant
from seeded import Outcome, main
from single_operators import COMPOUND, SIMPLE, lowered
from torch import fx

from graphlint.errors import Declined
from graphlint.ir.mirror import Mirror
from graphlint.native.worker import Worker
from graphlint.toolchain.proof.lowering import attempt
from graphlint.tosa import reference
from graphlint.tosa.ops import array, constant

CHANGES, INPUTS = 8, 24
OPERATORS = SIMPLE | COMPOUND
#: On an invalid graph, the reference model starts a debugger if it finds one.
WORKER = Worker(PATH="")


class Unrounded(fx.Interpreter):
    """A delegate's source in float64, with quantizes that only clamp."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(target, "__name__", "")
        if "dequantize_per_tensor" in name:
            return (args[0].double() - args[2]) * args[1]
        if "dequantize" in name:
            return target(*args, **kwargs).double()
        if "quantize_per_tensor" in name:
            return (args[0].double() / args[1] + args[2]).clamp(args[3], args[4])
        return target(*args, **kwargs)


def drawn_inputs(source: Mirror, chance: np.random.Generator) -> list[np.ndarray]:
    """Of any amplitude, around any level. An int32 is an index."""
    inputs = []
    for node in source.user_inputs:
        low, high = (
            (0, 3)
            if node.dtype == "int32"
            else (max(np.iinfo(node.dtype).min, 1 - 2**15), np.iinfo(node.dtype).max)
        )
        level, spread = (
            chance.uniform(low, high) * chance.integers(2),
            (high - low) * chance.choice([0.03, 0.2, 1]),
        )
        inputs.append(
            chance.normal(level, spread, node.shape).round().clip(low, high).astype(node.dtype)
        )
    return inputs


def exact_result(source: Mirror, inputs: list[np.ndarray]) -> np.ndarray:
    program, given = source.origin, iter(inputs)
    stored = {**program.state_dict, **program.constants}
    specs = program.graph_signature.input_specs
    values = [stored[s.target] if s.target else torch.from_numpy(next(given)) for s in specs]
    with torch.no_grad():
        (result,) = Unrounded(program.graph_module).run(*values, enable_io_processing=False)
    return result.double().numpy()


def is_near(tosa: Mirror, runs: list[list[np.ndarray]], exact: list[np.ndarray]) -> bool:
    """Within the distance that docs/verdict.md states, wherever TOSA defines a result."""
    try:
        results = reference.run(tosa, runs, WORKER)
    except Declined:
        return False
    is_wide = tosa[tosa.outputs[0].name].dtype == "int16"
    has_table = any(node.op == "table" for node in tosa.nodes)
    for got, wanted in ((got[0], own) for got, own in zip(results, exact) if got):
        allowed = 2.01 if is_wide and has_table else 0.511 + is_wide * abs(wanted) * 1.04 * 2**-15
        allowed += 0.5 * any(node.op in ("maximum", "minimum") for node in tosa.nodes)
        if (abs(got.reshape(wanted.shape).clip(-(2**15) + 1) - wanted) > allowed).any():
            return False
    return True


def is_proved(source: Mirror, tosa: Mirror) -> bool:
    try:
        reference.require_valid(tosa, WORKER)
    except Declined:
        return False
    return not attempt(source, tosa).unproved


def changed(tosa: Mirror, chance: random.Random) -> Mirror:
    """One unit in a constant, a share of a multiplier, two axes or operands swapped, or the padding moved."""
    node = chance.choice([node for node in tosa.nodes if node.inputs])
    args, new = node.args, dict[str, Any]()
    if "multiplier" in args and chance.random() < 0.4:
        old = array(args["multiplier"])
        new["multiplier"] = constant(old - (old >> chance.randint(5, 16)))
    elif any(args.get("pad", ())):
        new["pad"] = (0, sum(args["pad"][:2]), *args["pad"][2:])
    elif len(args["operands"]) > 1 and chance.random() < 0.5:
        new["operands"] = (*args["operands"][:-2], *args["operands"][:-3:-1])
    edited = tosa.with_nodes(lambda n: replace(n, args={**args, **new}) if n is node else n)
    # With its origin, it would be written as the bytes that it was read from.
    return replace(edited if new else in_a_constant(tosa, chance), origin=None)


def outcomes(name: str, source: Mirror, tosa: Mirror, seed: int) -> Iterator[tuple[bool, bool]]:
    """Whether each changed graph is near the exact result, and whether that is proved."""
    noise, chance = np.random.default_rng(seed), random.Random(seed)
    runs = [drawn_inputs(source, noise) for _ in range(INPUTS)]
    exact = [exact_result(source, inputs) for inputs in runs]
    for graph in (tosa, *(changed(tosa, chance) for _ in range(CHANGES))):
        yield is_near(graph, runs, exact), is_proved(source, graph)


def judge(seed: int, bits: str = "8") -> Outcome:
    name = list(OPERATORS)[seed % len(OPERATORS)]
    try:
        delegates = lowered(OPERATORS[name], seed, int(bits))
    except Exception as error:
        return Outcome(f"{seed} {name}", "not lowered", repr(error)[:100])
    if not delegates:
        return Outcome(f"{seed} {name}", "not lowered")
    reasons = {why for pair in delegates for why in attempt(*pair).unproved.values()}
    verdict, counts = "not proved" if reasons else "proved", Counter[tuple[bool, bool]]()
    if name in SIMPLE and len(delegates) == len(delegates[0][0].outputs) == 1:
        stock, *others = outcomes(name, *delegates[0], seed)
        counts.update(others)
        verdict = verdict if stock[0] else "beyond the distance, and not proved"
        verdict = "wrong, and called right" if (False, True) in (stock, *others) else verdict
    changes = f"{counts[False, False]} far, {counts[True, False]} near and not proved, {counts[True, True]} proved"
    return Outcome(f"{seed} {name}", verdict, "; ".join([*[changes] * bool(counts), *reasons]))


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 5 * len(OPERATORS), bits="8"))
