"""The executor against TFLite Micro's interpreter, and Vela's estimates against a board's results.

python benchmarks/micro.py [MLPERF_TINY_FOLDER]
"""

from __future__ import annotations

import csv
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tflite_models
from tflite_micro import runtime

import graphlint
from graphlint.errors import NotSimulated, ToolFailed
from graphlint.native.worker import shared_worker
from graphlint.runtime.micro import Interpreter
from graphlint.settings import Settings
from graphlint.target import NPUS
from graphlint.vela.tflite import compiled

LEGACY = ("--debug-force-legacy-core",)
COMPILERS = [
    *map(Settings, NPUS),
    *(Settings(n, vela_flags=LEGACY) for n in NPUS if "u85" not in n),
]
#: Inferences a second in MLPerf Tiny v1.4, closed division, on Renesas' EK-RA8P1 at 500 MHz.
BOARD = {"ad": 7575.8, "resnet8": 2941.8, "kws": 9174.3, "vww": 2762.3}
GENERATED = 500


def exact(path: Path) -> int:
    """For how many compilers the model gives the interpreter's bits on four inputs."""
    interpreter = runtime.Interpreter.from_file(str(path), arena_size=2**22)
    shape, cases = interpreter.get_input_details(0)["shape"], []
    for seed in range(4):
        interpreter.set_input(
            x := np.random.default_rng(seed).integers(-128, 128, shape, "int8"), 0
        )
        interpreter.invoke()
        cases.append((x, interpreter.get_output(0).copy()))
    simulators = (graphlint.Simulator(compiled(path.read_bytes(), own)) for own in COMPILERS)
    return sum(all(np.array_equal(s.run(x)[0], y) for x, y in cases) for s in simulators)


def cycles(path: Path, mode: str) -> float:
    system = "--config=Arm/vela.ini", "--system-config=Ethos_U55_High_End_Embedded"
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--accelerator-config=ethos-u55-256", *system, f"--memory-mode={mode}"]
        shared_worker().call("vela", [*flags, "--output-dir=.", str(path.absolute())], folder)
        (summary,) = Path(folder).glob("*summary*.csv")
        return float(next(csv.DictReader(summary.read_text().splitlines()))["cycles_total"])


def generated(seed: int) -> Any:
    model, _, inputs = tflite_models.model(seed)
    try:
        (wanted,), shipped = (
            Interpreter(model)(inputs),
            compiled(model, COMPILERS[seed % len(COMPILERS)]),
        )
    except (NotSimulated, ToolFailed) as refusal:
        return "refused by TFLite Micro" if isinstance(refusal, NotSimulated) else "refused by Vela"
    try:
        (got,) = graphlint.Simulator(shipped).run(*inputs)
    except graphlint.GraphlintError as error:
        return f"seed {seed}: {error}"
    return f"off by {abs(got.astype(int) - wanted).max()}"


if __name__ == "__main__":
    print(Counter(map(generated, range(GENERATED))))
    for name, rate in BOARD.items() if sys.argv[1:] else ():
        path, board = Path(sys.argv[1], f"{name}.tflite"), 500e6 / rate
        ratios = " | ".join(
            f"{board / cycles(path, mode):.2f}" for mode in ("Sram_Only", "Shared_Sram")
        )
        print(f"| {name} | {exact(path)} of {len(COMPILERS)} | {board:,.0f} | {ratios} |")
