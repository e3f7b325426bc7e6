"""The time of `graphlint lower --fix` where nothing has changed since the last one, beside stock's.

python benchmarks/unchanged.py [MODEL ...]
"""

from __future__ import annotations

import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import corpus
import torch
from cycles import TARGETS, Lowering, warm_up

if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    warm_up(target := TARGETS["u85"])
    for name in sys.argv[1:] or corpus.CORPUS:
        with tempfile.TemporaryDirectory() as folder:
            program = corpus.quantized(name, target)
            torch.export.save(program, Path(folder, "model.pt2"))
            stock, _ = Lowering(program, target, nullcontext()).seconds
            command = ["graphlint", "lower", "model.pt2", "--target", target, "--fix"]
            own = os.environ | {"GRAPHLINT_CACHE_DIR": str(Path(folder, "cache"))}
            for _ in range(2):
                start = time.monotonic()
                subprocess.run(command, cwd=folder, env=own, check=True, capture_output=True)
            seconds = time.monotonic() - start
            print(f"{name}: {seconds:.1f} s, {seconds / stock:.3f} of stock's", flush=True)
