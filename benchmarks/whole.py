"""Whole pretrained models, and a stack of 2 and of 20 blocks: time and peak memory beside stock's.

python benchmarks/whole.py [MODEL ...] [--keep FOLDER] [--also unpatched]
"""

from __future__ import annotations

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
import pretrained
import torch
from cycles import Lowering, warm_up

import graphlint
from graphlint.compat import speedups


def _blocks(count: int) -> tuple[torch.nn.Module, pretrained.Calls, pretrained.Calls]:
    layer = partial(torch.nn.TransformerEncoderLayer, 64, 4, 128, batch_first=True)
    return torch.nn.Sequential(*(layer() for _ in range(count))), [(torch.randn(1, 49, 64),)], []


MODELS = {
    "mobilenetv2": partial(pretrained.classifier, "mobilenetv2_100.ra_in1k"),
    "resnet50": partial(pretrained.classifier, "resnet50.a1_in1k"),
    "minilm": partial(pretrained.minilm, 6),
    "whisper": partial(pretrained.whisper, 30),
    "dinov2": pretrained.dinov2,
    "2-blocks": partial(_blocks, 2),
    "20-blocks": partial(_blocks, 20),
}
COLUMNS = (
    "Verdict | Stock, s | Fixed, s | Wall | CPU | Peak, MiB | Times fewer cycles | Scratch, KiB"
)
#: A further lowering with fixes, and with no speed-up of ExecuTorch.
ALSO = {"unpatched": "No speed-ups, s"}


def quantize(name: str, stored: Path) -> None:
    torch.manual_seed(0)
    model, calibration, _ = MODELS[name]()
    with graphlint.guard(fix=True, ignore=["accuracy-loss"]):
        program = torch.export.export(model.eval(), calibration[0])
        torch.export.save(lowering.quantize(program, runs=calibration[:2]), stored)


def measure(stored: Path, side: str) -> dict[str, Any]:
    program = torch.export.load(stored)
    warm_up(lowering.U85)
    with patch.object(speedups, "_KNOWN", {"torch": ""}) if side == "unpatched" else nullcontext():
        guard = nullcontext() if side == "stock" else graphlint.guard(fix=True)
        run = Lowering(program, lowering.U85, guard)
    if not (report := run.report):
        return {"seconds": run.seconds}
    print(report, file=sys.stderr)
    return {
        "seconds": run.seconds,
        "verdict": report.verdict + ", proved" * (report.proved.operators == report.proved.of),
        "gain": report.before.cycles / report.after.cycles,
        "cycles": report.after.cycles,
        "scratch": [
            max(p.layout.scratch for p in side) for side in zip(*report._drawings["prices"])
        ],
    }


def resident(session: int) -> int:
    """The bytes that a session's processes hold now, on Linux."""
    pages = 0
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = status.read_text().rpartition(")")[2].split()
            pages += int(fields[21]) * (int(fields[3]) == session)
    return pages * os.sysconf("SC_PAGE_SIZE")


def watched(name: str, side: str, folder: Path, cache: str) -> dict[str, Any]:
    """One side in a process of its own. Its peak is that of all its processes together."""
    with tempfile.TemporaryDirectory() as own:
        result, peak = Path(own, "result.json"), 0
        command = [sys.executable, __file__, name, "--keep", folder, "--side", side, result]
        variables = os.environ | {"GRAPHLINT_CACHE_DIR": own if side == "unpatched" else cache}
        child = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, env=variables, start_new_session=True
        )
        while child.poll() is None:
            peak = max(peak, resident(child.pid))
            time.sleep(0.25)
        return json.loads(result.read_text()) | {"peak": peak >> 20} if result.exists() else {}


def line(name: str, stock: dict[str, Any], fixed: dict[str, Any], *others: dict[str, Any]) -> str:
    if not all((stock, fixed, *others)):
        return f"| {name} | {'; '.join(str(side or 'fails') for side in (stock, fixed, *others))} |"
    cells = [
        fixed["verdict"],
        *(f"{side['seconds'][0]:.0f}" for side in (stock, fixed)),
        *(f"{ours / theirs:.2f}" for ours, theirs in zip(fixed["seconds"], stock["seconds"])),
        f"{stock['peak']:,} to {fixed['peak']:,}",
        f"{fixed['gain']:.2f}",
        " to ".join(f"{size / 1024:,.0f}" for size in fixed["scratch"]),
        *(f"{side['seconds'][0]:.0f}" for side in others),
    ]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the quantized models")
    parser.add_argument("--also", nargs="+", choices=ALSO, default=[])
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)
    if arguments.side:
        (name,), (side, result) = arguments.models, arguments.side
        if side == "quantize":
            return quantize(name, arguments.keep / f"{name}.pt2")
        Path(result).write_text(json.dumps(measure(arguments.keep / f"{name}.pt2", side)))
        return None
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        also = [side for side in ALSO if side in arguments.also]
        columns = " | ".join([COLUMNS, *map(ALSO.get, also)])
        print(f"| {lowering.U85} | {columns} |\n|---|---{'|--:' * (7 + len(also))}|", flush=True)
        for name in arguments.models:
            with tempfile.TemporaryDirectory() as cache:
                if not (folder / f"{name}.pt2").exists():
                    watched(name, "quantize", folder, scratch)
                sides = [watched(name, side, folder, cache) for side in ("stock", "fixed", *also)]
            print(line(name, *sides), flush=True)
            print(name, sides, file=sys.stderr, flush=True)
    return None


if __name__ == "__main__":
    main()
