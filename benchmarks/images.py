"""The time and memory of `graphlint accuracy` for a pretrained ResNet-18, on 100 and 1,000 images.

python benchmarks/images.py
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pretrained
import torch

#: A child of this large process would start with its peak, so a small one stands between.
_MEASURED = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024, "MiB in the largest process")"""


def run(command: str, folder: str) -> str:
    start, words = time.monotonic(), ["graphlint", *command.split()]
    subprocess.run([sys.executable, "-c", _MEASURED, *words], cwd=folder, check=True)
    return f"{command}: {time.monotonic() - start:.0f} s"


if __name__ == "__main__":
    model, seen, unseen = pretrained.resnet()
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(torch.export.export(model.eval(), seen[0]), Path(folder, "float.pt2"))
        np.save(Path(folder, "seen.npy"), torch.cat([image for (image,) in seen[:4]]))
        for count in (100, 1000):
            shape = count, *seen[0][0].shape[1:]
            images = np.lib.format.open_memmap(Path(folder, f"{count}.npy"), "w+", "float32", shape)
            for at in range(count):
                images[at] = unseen[at % len(unseen)][0][0].roll(at, -1).numpy()
        del images
        for command in (
            "lower float.pt2 --target xnnpack --calibrate seen.npy",
            "lower float.pt2 --target ethos-u85-256 --calibrate seen.npy --fix",
            *(f"accuracy float.pt2 float.pte --inputs {count}.npy" for count in (100, 1000)),
        ):
            print(run(command, folder), flush=True)
