"""The time and memory of `graphlint accuracy` for a pretrained ResNet-18, on 100 and 1,000 images.

python benchmarks/images.py
"""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pretrained
import torch


def run(command: str, folder: str) -> str:
    """The wall time, and the peak memory of the largest process."""
    start = time.monotonic()
    process = subprocess.Popen(
        ["graphlint", *command.split()], cwd=folder, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return f"{command}: {time.monotonic() - start:.0f} s, {usage.ru_maxrss // 1024} MiB"


if __name__ == "__main__":
    model, seen, unseen = pretrained.resnet()
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(torch.export.export(model.eval(), seen[0]), Path(folder, "float.pt2"))
        np.save(Path(folder, "seen.npy"), torch.cat([image for (image,) in seen[:4]]))
        for count in (100, 1000):
            shape = count, *seen[0][0].shape[1:]
            images = np.lib.format.open_memmap(Path(folder, f"{count}.npy"), "w+", "float32", shape)
            for at in range(count):
                images[at] = unseen[at % len(unseen)][0][0].roll(at, -1)
        del images
        for command in (
            "lower float.pt2 --target xnnpack --calibrate seen.npy",
            "lower float.pt2 --target ethos-u85-256 --calibrate seen.npy --fix",
            *(f"accuracy float.pt2 float.pte --inputs {count}.npy" for count in (100, 1000)),
        ):
            print(run(command, folder), flush=True)
