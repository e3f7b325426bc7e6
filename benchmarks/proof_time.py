"""The time and memory that `graphlint verify` takes to prove pretrained MobileNetV2's command stream.

python benchmarks/proof_time.py [TIMM_MODEL]
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
import pretrained
import torch
from whole import resident

RUNS = 5


def measured(command: list[str | Path]) -> tuple[float, int]:
    """The seconds from start to exit, and the peak of all its processes together in MB."""
    start, peak = time.perf_counter(), 0
    child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    while child.poll() is None:
        peak = max(peak, resident(child.pid))
        time.sleep(0.02)
    assert "proved for all inputs" in child.stdout.read()
    return time.perf_counter() - start, peak // 10**6


def main(name: str = "mobilenetv2_100.ra_in1k") -> None:
    model, calls, _ = pretrained.classifier(name)
    program = torch.export.export(model.eval(), calls[0])
    for target in (lowering.U55, lowering.U85):
        with tempfile.TemporaryDirectory() as folder, lowering.tosa_capture() as sources:
            edge = lowering.lower(lowering.quantize(program, target, calls), target)
            files = Path(folder, "model.tosa"), Path(folder, "model.pte")
            files[0].write_bytes(*sources.values())
            files[1].write_bytes(edge.to_executorch().buffer)
            command = [sys.executable, "-m", "graphlint", "verify", *files]
            seconds, peaks = zip(*(measured(command) for _ in range(RUNS)))
        print(f"{target}: {sorted(seconds)[RUNS // 2]:.2f} s, {max(peaks)} MB", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
