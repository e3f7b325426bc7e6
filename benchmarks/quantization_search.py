"""The search for a quantization against plain int8 and 16x8: dB on unseen data, cycles and time.

python benchmarks/quantization_search.py [MODEL ...]
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pretrained
import torch

U55, U85 = "ethos-u55-128", "ethos-u85-256"
_classifier = partial(pretrained.classifier, size=160, seen=32, unseen=16)
#: Each with its target and its goal in dB.
MODELS = {
    "mobilenetv3": (partial(_classifier, "mobilenetv3_small_100.lamb_in1k"), U55, 20),
    "efficientnet": (partial(_classifier, "efficientnet_lite0.ra_in1k"), U55, 24.5),
    "mobilenetv2": (partial(_classifier, "mobilenetv2_100.ra_in1k"), U55, 21.5),
    "whisper": (pretrained.whisper, U85, 17),
    "minilm": (pretrained.minilm, U85, 17),
}


def run(folder: Path, command: str) -> tuple[dict[str, Any], float]:
    words = [sys.executable, "-m", "graphlint", *command.split(), "--output-format", "json"]
    start = time.monotonic()
    done = subprocess.run(words, cwd=folder, capture_output=True, check=False)
    return json.loads(done.stdout)["files"][0], time.monotonic() - start


def rows(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    load, target, goal = MODELS[name]
    model, seen, unseen = load()
    torch.export.save(torch.export.export(model.eval(), seen[0]), folder / "float.pt2")
    for file, calls in (("seen", seen), ("unseen", unseen)):
        np.savez(folder / file, *map(torch.cat, zip(*calls)))
    lower = f"lower float.pt2 --target {target} --calibrate seen.npz --fix --no-cache"

    def row(kind: str, options: str) -> dict[str, Any]:
        report, seconds = run(folder, f"{lower} {options}")
        quality = run(folder, "accuracy float.pt2 float.pte --inputs unseen.npz")[0]["accuracy"]
        cells = (
            name,
            kind,
            f"{quality['sqnr']:.1f}",
            f"{report['after']['cycles']:,}",
            f"{seconds:.0f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
        assert report["written"] and report["verdict"] == "agrees"
        return report

    # A goal that anything reaches lets a poor model be written.
    row("int8", "--min-sqnr 0")
    row("16x8", "--min-sqnr 0 --quantize 16x8")
    points = row(f"search for {goal:g} dB", f"--min-sqnr {goal}")["quantizations"]
    found, (flags,) = (
        (folder / "float.pte").read_bytes(),
        (p["flags"] for p in points if p["chosen"]),
    )
    run(folder, f"{lower} {flags}")
    is_same = (folder / "float.pte").read_bytes() == found
    print(f"{flags}: {'the same' if is_same else 'OTHER'} bytes", file=sys.stderr, flush=True)


if __name__ == "__main__":
    print("| Model | Quantization | dB | Cycles | Seconds |\n|---|---|--:|--:|--:|")
    for chosen in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            rows(chosen, Path(scratch))
