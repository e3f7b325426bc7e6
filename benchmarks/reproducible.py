"""Whether a build's bytes depend on its folder, the cache or the threads, and how far new weights move its figures.

python benchmarks/reproducible.py [MODEL ...]
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pretrained
import torch

U55, U85 = "ethos-u55-128", "ethos-u85-256"
MODELS = {
    "mobilenetv2": (partial(pretrained.classifier, "mobilenetv2_100.ra_in1k"), U55),
    "resnet50": (partial(pretrained.classifier, "resnet50.a1_in1k"), U85),
    "minilm": (partial(pretrained.minilm, 6), U85),
    "whisper": (partial(pretrained.whisper, 30), U85),
    "dinov2": (pretrained.dinov2, U85),
}
#: Each weight moves by about this share of its own size.
_RETRAINING = 0.02
_COMMAND = "lower model.pt2 --calibrate calls.npz --fix --min-sqnr -99 --output-format json"


def built(
    model: Any, calls: Any, target: str, folder: Path, cache: Path, threads: int = 2
) -> tuple[bytes, Any]:
    folder.mkdir(parents=True)
    torch.export.save(torch.export.export(model.eval(), calls[0]), folder / "model.pt2")
    np.savez(folder / "calls.npz", *map(torch.cat, zip(*calls[:4])))
    command = [sys.executable, "-m", "graphlint", *_COMMAND.split(), "--target", target]
    variables = os.environ | {"GRAPHLINT_CACHE_DIR": str(cache), "OMP_NUM_THREADS": str(threads)}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)
    return (folder / "model.pte").read_bytes(), json.loads(done.stdout)["files"][0]


def row(name: str, scratch: Path) -> str:
    torch.manual_seed(0)
    load, target = MODELS[name]
    model, calls, _ = load()
    weights = {key: value.clone() for key, value in model.state_dict().items()}
    build = partial(built, model, calls, target)
    cold, old = build(scratch / "first", scratch / "cold")
    for weight in model.parameters():
        weight.data *= 1 + _RETRAINING * torch.randn_like(weight)
    other, new = build(scratch / "retrained", scratch / "warm")
    model.load_state_dict(weights)
    warm, _ = build(scratch / "another folder" / "second", scratch / "warm", threads=1)
    assert other != cold
    sizes = (("after", "cycles"), ("memory", "sram"), ("memory", "file"))
    cells = [
        name, target, "yes" if warm == cold else "NO",
        *(f"{new[part][key] / old[part][key] - 1:+.1%}" for part, key in sizes),
        f"{new['accuracy']['sqnr'] - old['accuracy']['sqnr']:+.1f}",
    ]  # fmt: skip
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(
        "| Model | Target | Same bytes | Cycles | SRAM | Flash | dB |\n|---|---|---|--:|--:|--:|--:|"
    )
    for chosen in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            print(row(chosen, Path(scratch)), flush=True)
