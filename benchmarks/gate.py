"""The time of the pre-push hook for ten models where nothing has changed.

python benchmarks/gate.py PATH/TO/pre-commit
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import corpus
import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[1]
MODELS = corpus.CORPUS | {"resnet": corpus.OTHERS["resnet"]}


def write_repository() -> None:
    tables = ['target = "ethos-u85-256"\nbaseline = "baseline.json"\nignore = ["accuracy-loss"]']
    for name, make in MODELS.items():
        torch.manual_seed(0)
        model, shape = make()
        program = torch.export.export(corpus.without_zero_layers(model), (torch.randn(shape),))
        torch.export.save(program, f"{name}.pt2")
        for data in ("calibrate", "inputs"):
            np.save(f"{name}-{data}.npy", torch.randn(8, *shape[1:]))
        files = f'calibrate = "{name}-calibrate.npy"\ninputs = "{name}-inputs.npy"'
        tables.append(f'[[model]]\npath = "{name}.pt2"\n{files}\nfix = true')
    Path("graphlint.toml").write_text("\n".join(tables))
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    hooks = {"repos": [{"repo": str(ROOT), "rev": head, "hooks": [{"id": "graphlint-lower"}]}]}
    Path(".pre-commit-config.yaml").write_text(json.dumps(hooks))
    subprocess.run("git init -q && git add .", shell=True, check=True)


def seconds(*command: str) -> float:
    start = time.monotonic()
    subprocess.run(command, check=True, stdout=sys.stderr)
    return time.monotonic() - start


if __name__ == "__main__":
    hook = os.path.abspath(sys.argv[1]), "run", "--hook-stage", "pre-push", "--all-files"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {
            "GRAPHLINT_CACHE_DIR": f"{folder}/.cache",
            "PRE_COMMIT_HOME": f"{folder}/.hooks",
        }
        write_repository()
        size = sum(path.stat().st_size for path in Path().glob("*.*")) / 2**20
        first = seconds("graphlint", "check", "--update-baseline")
        print(f"{len(MODELS)} models and their data, {size:.0f} MiB: {first:.0f} s at first")
        for name, command in (("graphlint check", ("graphlint", "check")), ("the hook", hook)):
            print(f"{name}: {statistics.median(seconds(*command) for _ in range(5)):.2f} s")
