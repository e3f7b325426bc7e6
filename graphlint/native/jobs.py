"""What the worker process runs. It imports nothing of graphlint's, and no torch."""

from __future__ import annotations

import csv
import ctypes
import os
import pickle
import signal
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree


def vela(arguments: list[str], folder: str) -> None:
    from ethosu.vela.vela import main

    os.chdir(folder)
    status = main(arguments)
    if status:
        raise RuntimeError(f"exit status {status}")


def estimate(
    tosa: bytes, flags: list[str], folder: str, by_layer: bool, output: str
) -> tuple[Any, ...]:
    """Vela's summary, its I/O table, its layers, and the operators that those came from."""
    model = Path(output, "model.tosa")
    model.write_bytes(tosa)
    detail = ["--verbose-performance", "--enable-debug-db"] if by_layer else []
    vela([*flags, *detail, f"--output-dir={output}", str(model)], folder)
    (summary,) = Path(output).glob("*_summary_*.csv")
    tables = {
        table.get("name"): table.text or ""
        for database in Path(output).glob("*_debug.xml")
        for table in ElementTree.parse(database).iter("table")
    }
    layers = [_rows(tables.get(name, "")) for name in ("perf", "source")]
    return _rows(summary.read_text())[0], _interface(Path(output, "model_vela.npz")), *layers


def _interface(blob: Path) -> tuple[tuple[int, ...], ...]:
    """The size in bytes of each input, and of each output."""
    import numpy as np

    with np.load(blob) as data:
        sides = [
            zip(data[f"{side}_shape"], data[f"{side}_elem_size"]) for side in ("input", "output")
        ]
        return tuple(tuple(int(np.prod(shape) * width) for shape, width in side) for side in sides)


def _rows(text: str) -> list[dict[str, str]]:
    return list(csv.DictReader(text.strip().splitlines()))


def reference(tosa: bytes, runs: list[list[Any]]) -> list[list[bytes] | None]:
    """The outputs for each set of inputs, or None where TOSA leaves the result undefined."""
    import tosa_reference_model as model

    results = [model.run(tosa, inputs) for inputs in runs]
    if any(status == model.GraphStatus.TOSA_ERROR for _, status in results):
        raise RuntimeError("the graph is not valid TOSA")
    valid = model.GraphStatus.TOSA_VALID
    return [
        [o.tobytes() for o in outputs] if status == valid else None for outputs, status in results
    ]


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    import ethosu.vela.vela  # noqa: F401  Paid for while the parent is still busy lowering.

    jobs: dict[str, Any] = {"vela": vela, "estimate": estimate, "reference": reference}
    while True:
        try:
            job, args = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer = True, jobs[job](*args)
        except (Exception, SystemExit) as error:
            answer = False, f"failed ({type(error).__name__}: {error})"
        sys.stdout.flush()
        if sys.platform != "win32":
            ctypes.CDLL(None).fflush(None)
        pickle.dump(answer, answers)
        answers.flush()
