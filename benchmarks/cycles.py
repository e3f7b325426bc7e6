"""Stock ExecuTorch beside `guard(fix=True)`: Vela's estimates, the bits, and the time it takes.

python benchmarks/cycles.py [MODEL ...] [--targets u85 u55] [--others] [--keep FOLDER]
"""

from __future__ import annotations

import argparse
import gc
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import corpus
import lowering
import torch

import graphlint
from graphlint.engine.figures import stream_counts
from graphlint.native.worker import shared_worker

TARGETS = {"u85": lowering.U85, "u55": lowering.U55}
COLUMNS = "Stock | Fixed | Times fewer | Operations | MACs | Bytes moved | Scratch, KiB | Same bits"
#: What each timed lowering is, beside stock's.
TIMES = {"cold": "fixing", "check": "checking alone"}


def cpu_seconds() -> float:
    """Of this process and graphlint's workers. A child counts once it has ended."""
    shared_worker().close_all()
    return sum(os.times()[:4])


class Lowering:
    """One timed run from exported program to `.pte`."""

    def __init__(self, program: Any, target: str, guard: Any) -> None:
        gc.collect()
        with lowering.tosa_capture() as self.sources:
            start, began = cpu_seconds(), time.monotonic()
            with guard as self.report:
                edge = lowering.lower(program, target)
                paused = time.monotonic()
                self.eager = edge.exported_program().module()
                pause = time.monotonic() - paused
                self.pte = edge.to_executorch().buffer
            #: Wall time, and CPU time.
            self.seconds = time.monotonic() - began - pause, cpu_seconds() - start - pause

    def on_reference(self, x: torch.Tensor) -> list[Any]:
        return [y.tolist() for y in lowering.run_module(self.eager, [x], self.sources)]

    def on_executor(self, x: torch.Tensor) -> list[Any]:
        return [y.tolist() for y in graphlint.Simulator(self.pte).run(x.numpy())]


def warm_up(target: str) -> None:
    """The first lowering in a process pays for imports, whichever side it is."""
    lowering.lower(lowering.quantized(lambda m, x: x.sigmoid(), (1, 4), target=target), target)
    gc.freeze()


def measure(name: str, family: str, folder: Path, result: Path) -> None:
    """Stock comes last and results are saved as they come, since Vela may kill this process."""
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    target, stored = TARGETS[family], folder / f"{name}-{family}.pt2"
    if not stored.exists():
        torch.export.save(corpus.quantized(name, target), stored)
    program = torch.export.load(stored)
    warm_up(target)
    (example,) = program.example_inputs[0]
    torch.manual_seed(7)
    inputs = example, torch.randn_like(example) * 100

    fixed = Lowering(program, target, graphlint.guard(fix=True))
    report, shipped = fixed.report, list(map(fixed.on_executor, inputs))
    row = {
        "cold": fixed.seconds,
        "estimates": [asdict(report.before), asdict(report.after)],
        "counts": stream_counts(report),
        "scratch": [
            max(p.layout.scratch for p in side) for side in zip(*report._drawings["prices"])
        ],
        "fixed": sorted({f.rule for f in report.findings if f.fixed}),
        "unchecked": report.unchecked,
    }
    # Where stock fails, only the fixed graph has reference results.
    if "vela-crash" in row["fixed"]:
        row["exact"] = shipped == list(map(fixed.on_reference, inputs))
    result.write_text(json.dumps(row))
    stock = Lowering(program, target, nullcontext())
    wanted = list(map(stock.on_reference, inputs))
    row |= {"stock": stock.seconds, "exact": shipped == wanted}
    row["stock_exact"] = list(map(stock.on_executor, inputs)) == wanted
    result.write_text(json.dumps(row))
    if family == "u85" and name in corpus.CORPUS:
        going_on = dict.fromkeys(
            ("miscompiled-delegate", "result-mismatch", "lost-activation"), "warning"
        )
        checked = Lowering(program, target, graphlint.guard(no_cache=True, severity=going_on))
        row |= {"check": checked.seconds, "same_pte": checked.pte == stock.pte}
    result.write_text(json.dumps(row))


def gain(row: dict[str, Any], figures: str, key: str) -> float:
    before, after = row[figures]
    return before[key] / after[key]


def line(name: str, row: dict[str, Any]) -> str:
    if not row:
        return f"| {name} | does not lower |"
    (before, after), kib = row["estimates"], [round(size / 1024) for size in row["scratch"]]
    exact = "yes" if row.get("exact") else "NO"
    if "stock" not in row:
        return f"| {name} | fails | {after['cycles']:,} | | | | | {kib[1]} | {exact} |"
    cells = [
        f"{before['cycles']:,}",
        f"{after['cycles']:,}",
        f"{gain(row, 'estimates', 'cycles'):.2f}",
        *(f"{gain(row, 'counts', key):.2f}" for key in row["counts"][0]),
        f"{kib[0]} to {kib[1]}",
        exact + ", but not stock's stream" * (not row["stock_exact"]),
    ]
    return f"| {name} | {' | '.join(cells)} |"


def summary(rows: list[dict[str, Any]]) -> str:
    rows, mean = [row for row in rows if "stock" in row], statistics.geometric_mean
    told = [f"{mean(gain(r, 'estimates', 'cycles') for r in rows):.2f} times fewer cycles"]
    told += [f"{mean(gain(r, 'counts', k) for r in rows):.2f} {k}" for k in rows[0]["counts"][0]]
    told.append(f"{mean(r['scratch'][1] / r['scratch'][0] for r in rows):.2f} of the scratch")
    for key, words in TIMES.items():
        if timed := [row for row in rows if key in row]:
            wall, cpu = (mean(row[key][at] / row["stock"][at] for row in timed) for at in (0, 1))
            told.append(f"{words} in {wall:.2f} times stock's time ({cpu:.2f} in CPU time)")
    if same := [row["same_pte"] for row in rows if "same_pte" in row]:
        told.append(f"{sum(same)} of {len(same)} checked .pte files are stock's")
    return f"Geometric means over {len(rows)}: {'; '.join(told)}."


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
            print(f"\n| {TARGETS[family]} | {COLUMNS} |\n|---{'|--:' * 8}|", flush=True)
            rows = []
            for name in arguments.models or (corpus.OTHERS if arguments.others else corpus.CORPUS):
                result = Path(scratch, f"{name}-{family}.json")
                options = ["--targets", family, "--keep", folder, "--measure", result]
                cold = os.environ | {"GRAPHLINT_CACHE_DIR": str(result.with_suffix(""))}
                command = [sys.executable, __file__, name, *options]
                subprocess.run(command, capture_output=True, env=cold)
                rows.append(json.loads(result.read_text()) if result.exists() else {})
                print(line(name, rows[-1]), flush=True)
                print(name, rows[-1], file=sys.stderr, flush=True)
            if any("stock" in row for row in rows):
                print(f"\n{summary(rows)}", flush=True)


if __name__ == "__main__":
    main()
