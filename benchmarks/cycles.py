"""Stock ExecuTorch beside `guard(fix=True)`: Vela's estimates, the bits, and the time it takes.

python benchmarks/cycles.py [MODEL ...] [--targets u85 u55] [--others] [--keep FOLDER]
"""

from __future__ import annotations

import argparse
import gc
import json
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import corpus
import lowering
import torch

import graphlint

TARGETS = {"u85": lowering.U85, "u55": lowering.U55}


def timed(program: Any, target: str, guard: Any) -> tuple[float, Any, list[Any]]:
    """The seconds from exported program to `.pte`, the report, and the `.pte` with its results."""
    gc.collect()
    with lowering.tosa_capture() as sources:
        start = time.perf_counter()
        with guard as report:
            edge = lowering.lower(program, target)
            paused = time.perf_counter()
            eager = edge.exported_program().module()
            start += time.perf_counter() - paused
            pte = edge.to_executorch().buffer
        seconds = time.perf_counter() - start
    (example,) = program.example_inputs[0]
    torch.manual_seed(7)
    inputs = example, torch.randn_like(example), torch.randn_like(example) * 100
    return (
        seconds,
        report,
        [pte, *(lowering.run_module(eager, [value], sources) for value in inputs)],
    )


def measure(name: str, family: str, folder: Path, result: Path) -> None:
    """Stock comes last and results are saved as they come, since Vela may kill this process."""
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    target, stored = TARGETS[family], folder / f"{name}-{family}.pt2"
    if not stored.exists():
        torch.export.save(corpus.quantized(name, target), stored)
    program = torch.export.load(stored)
    lowering.lower(lowering.quantized(lambda m, x: x.sigmoid(), (1, 4), target=target), target)
    gc.freeze()
    gc.set_threshold(200_000)

    seconds, report, fixed = timed(program, target, graphlint.guard(fix=True))
    row = {"fix_seconds": seconds, "before": vars(report.before), "after": vars(report.after)}
    row["errors"] = sorted({f.rule for f in report.findings if f.severity == "error"})
    result.write_text(json.dumps(row))
    row["stock_seconds"], _, stock = timed(program, target, nullcontext())
    row["exact"] = all(
        torch.equal(a, b) for old, new in zip(stock[1:], fixed[1:]) for a, b in zip(old, new)
    )
    if family == "u85" and name in corpus.CORPUS:
        row["check_seconds"], _, checked = timed(program, target, graphlint.guard())
        row["same_pte"] = checked[0] == stock[0]
    result.write_text(json.dumps(row))


def line(name: str, row: dict[str, Any]) -> str:
    if not row:
        return f"| {name} | does not lower | | | | | | |"
    before, after, completes = row["before"], row["after"], "exact" in row
    cells = [
        f"{before['cycles']:,}" if completes else "fails",
        f"{after['cycles']:,}",
        f"{before['cycles'] / after['cycles']:.2f}" if completes else "",
        f"{after['moving_cycles'] / after['cycles']:.0%}",
        f"{after['sram'] / before['sram']:.2f}" if completes else "",
        ("yes" if row["exact"] else "NO") if completes else "",
        f"{row['fix_seconds'] / row['stock_seconds']:.2f}" if completes else "",
    ]
    return f"| {name} | {' | '.join(cells)} |"


def summary(rows: list[dict[str, Any]]) -> str:
    rows = [row for row in rows if "exact" in row]
    mean = statistics.geometric_mean
    told = (
        f"Geometric means over {len(rows)}: {mean(r['before']['cycles'] / r['after']['cycles'] for r in rows):.2f} "
        f"times fewer cycles, in {mean(r['fix_seconds'] / r['stock_seconds'] for r in rows):.2f} times the time."
    )
    if checked := [row for row in rows if "same_pte" in row]:
        told += f" Checking alone: {mean(r['check_seconds'] / r['stock_seconds'] for r in checked):.2f} times the time, "
        told += (
            f"and {sum(row['same_pte'] for row in checked)} of {len(checked)} .pte files identical."
        )
    return told


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--others", action="store_true", help="architectures outside the corpus")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the quantized models")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        return measure(arguments.models[0], arguments.targets[0], arguments.keep, arguments.measure)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for family in arguments.targets:
            print(
                f"\n| {TARGETS[family]} | Stock | Fixed | Times fewer | Still moving data | SRAM | Same bits | Time |"
            )
            print("|---" + "|--:" * 7 + "|", flush=True)
            rows = []
            for name in arguments.models or (corpus.OTHERS if arguments.others else corpus.CORPUS):
                result = Path(scratch, f"{name}-{family}.json")
                options = ["--targets", family, "--keep", folder, "--measure", result]
                subprocess.run([sys.executable, __file__, name, *options], capture_output=True)
                rows.append(json.loads(result.read_text()) if result.exists() else {})
                print(line(name, rows[-1]), flush=True)
                print(name, rows[-1], file=sys.stderr, flush=True)
            if any("exact" in row for row in rows):
                print(f"\n{summary(rows)}", flush=True)


if __name__ == "__main__":
    main()
