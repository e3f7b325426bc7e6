"""Pretrained models on the executor against their float selves, stock and fixed.

python benchmarks/accuracy.py [MODEL ...] [--target ethos-u85-256] [--min-sqnr 17]
"""

from __future__ import annotations

import argparse
import contextlib
import io
import logging
import sys
import time
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
import pretrained

import graphlint


def row(name: str, target: str, **options: Any) -> str:
    """A guard that fixes nothing is told to go on, so that it gives stock's `.pte`."""
    torch.manual_seed(0)
    model, calibration, unseen = pretrained.MODELS[name]()
    program = torch.export.export(model.eval(), calibration[0])
    with graphlint.guard(**options) as report, contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        quantized = lowering.quantize(program, target, calibration)
        middle = time.perf_counter()
        edge = lowering.lower(quantized, target)
        delegates, pte = lowering.delegates(edge), edge.to_executorch().buffer
    seconds = f"{middle - start:.0f} and {time.perf_counter() - middle:.0f}"
    print(report, file=sys.stderr)
    simulator = graphlint.Simulator(pte)
    with torch.no_grad():
        wanted = torch.cat([model(*call).flatten() for call in unseen])
    results = [simulator.run(*(value.numpy() for value in call))[0] for call in unseen]
    got = torch.cat([torch.from_numpy(result).flatten() for result in results])
    cells = [
        f"{20 * (wanted.norm() / (got - wanted).norm()).log10():.1f}",
        f"{torch.cosine_similarity(got, wanted, 0):.4f}",
        f"{report.after.cycles:,}",
        str(delegates),
        f"{report.memory.arena / 1024:,.0f}",
        seconds,
    ]
    return f"| {name}, {'fixed' if options.get('fix') else 'stock'} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(pretrained.MODELS))
    parser.add_argument("--target", default=lowering.U85)
    parser.add_argument("--min-sqnr", type=float, default=17.0)
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)
    print(f"| {arguments.target} | dB | Cosine | Cycles | Delegates | Arena, KiB | Seconds |")
    print(f"|---{'|--:' * 6}|")
    going_on = dict.fromkeys(("mask-dominates-scale", "accuracy-loss"), "warning")
    for name in arguments.models:
        print(row(name, arguments.target, severity=going_on), flush=True)
        print(row(name, arguments.target, fix=True, min_sqnr=arguments.min_sqnr), flush=True)


if __name__ == "__main__":
    main()
