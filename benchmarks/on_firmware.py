"""Generated models on Arm's firmware: its bits against `Simulator`'s, and its pools against graphlint's.

python benchmarks/on_firmware.py [--count 100] [--first SEED] [--jobs 2] [--kind pte|tflite|vgf]
"""

from __future__ import annotations

import re
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
import stateful
from random_models import RandomModel, storing_state
from seeded import Outcome, main

import graphlint
from graphlint.commands import tasks
from graphlint.errors import RuntimeFailed, ToolFailed
from graphlint.firmware import image, own_build
from graphlint.firmware.board import Board
from graphlint.firmware.micro import MicroMethod
from graphlint.firmware.pools import pools_of
from graphlint.firmware.program import FirmwareProgram
from graphlint.formats import reading
from graphlint.formats.pte_file import PteFile
from graphlint.settings import Settings
from graphlint.vela import tflite as vela

TARGETS = lowering.U85, lowering.U55, "ethos-u65-256"
#: Where Arm's own runner prints what it has taken from each pool.
_PRINTED = {
    "arena": r"Total planned memory allocated: (\d+)",
    "scratch": r"Temp memory: Used: \d+; Peak: (\d+)",
}


def lowered(seed: int) -> tuple[bytes, Any, list[Any]]:
    """The `.pte` with every fix, its report, and the inputs of four calls."""
    torch.manual_seed(seed)
    model, target = RandomModel(seed).eval(), TARGETS[seed % len(TARGETS)]
    with torch.no_grad():
        program = lowering.quantize(torch.export.export(model, (torch.randn(model.shape),)), target)
    with graphlint.guard(fix=True, firmware=True, no_cache=True) as report:
        pte = lowering.lower(program, target).to_executorch(storing_state()).buffer
    return pte, report, [torch.randn(model.shape).numpy() * gain for gain in (1, 1, -3, 1)]


def bits(pte: bytes, calls: list[Any], firmware: bool) -> list[bytes]:
    simulator = graphlint.Simulator(pte, firmware=firmware)
    return [output.tobytes() for x in calls for output in simulator.run(x)]


def pool_ratios(pte: bytes) -> dict[str, float]:
    """Each stated size over what the firmware has used."""
    with closing(Board(image.arms(image.EXECUTORCH), dirty=True)) as board:
        board.qemu.write(own_build.MODEL, pte)
        with suppress(RuntimeFailed):
            board.run_to()
        console = board.qemu.console()
    if "Inference completed" not in console:
        return {}
    stated = pools_of(pte, None).sizes
    used = {name: int(re.findall(text, console)[-1]) for name, text in _PRINTED.items()}
    # The runner's own figure for this pool leaves out what alignment takes.
    with closing(FirmwareProgram(PteFile(pte))) as program:
        used["method_allocator"] = program.runtime.used(program.method("forward").pool)
    return {name: (stated.get(name) or 0) / size for name, size in used.items() if size}


def judge_tflite(seed: int) -> Outcome:
    import tflite_models

    model, kinds, inputs = tflite_models.model(seed)
    try:
        shipped = vela.compiled(model, Settings(TARGETS[seed % len(TARGETS)]))
    except ToolFailed:
        return Outcome(seed, "not compiled")
    stated = pools_of(shipped, None).sizes["tensor_arena"]
    with closing(MicroMethod(shipped)) as real:
        pairs = zip(graphlint.Simulator(shipped).run(*inputs), real.run(inputs))
        is_same, ratio = all(np.array_equal(*pair) for pair in pairs), stated and stated / real.smallest_arena()  # fmt: skip
    if ratio and not 1 <= ratio <= 1.1:
        return Outcome(seed, "wrong, and called right", f"tensor_arena {ratio:.3f}")
    tasks.examine_all(reading.compiled(shipped, None).mirrors, Settings(), report := graphlint.Report())  # fmt: skip
    verdict = "the same bits" if is_same else f"other bits, and {report.errors[0].rule if report.errors else 'no finding'}"  # fmt: skip
    return Outcome(seed, verdict, f"{kinds} tensor_arena {ratio or 0:.3f}")


def judge_vgf(seed: int) -> Outcome:
    torch.manual_seed(seed)
    model = RandomModel(seed).eval().requires_grad_(False)
    try:
        _, report = stateful.lowered(model, torch.randn(1, *model.shape), "vgf", fix=True, firmware=True)  # fmt: skip
    except Exception as error:
        return Outcome(seed, "not lowered", repr(error)[:100])
    reasons = (f"{name}: {link.reason}" for name, link in report.links.items() if link.reason)
    return Outcome(seed, str(report.verdict), "; ".join(reasons))


def judge(seed: int, kind: str = "pte") -> Outcome:
    return {"pte": judge_pte, "tflite": judge_tflite, "vgf": judge_vgf}[kind](seed)


def judge_pte(seed: int) -> Outcome:
    try:
        pte, report, calls = lowered(seed)
    except graphlint.LintError as error:
        is_last = error.report.links.get("firmware") is not None
        return Outcome(seed, "differs on firmware" if is_last else "stopped before", str(error.report.errors[0].message))  # fmt: skip
    except Exception as error:
        return Outcome(seed, "not lowered", repr(error)[:100])
    if (link := report.links["firmware"]).outcome != "agrees":
        return Outcome(seed, "unknown", link.reason)
    simulator, ratios = graphlint.Simulator(pte), pool_ratios(pte)
    kernels = reading.compiled(pte, None).mirrors[0].plan.kernels
    traits = ["state"] * bool(simulator.state()) + ["CPU"] * any("aten" in k and "copy_" not in k for k in kernels)  # fmt: skip
    detail = " ".join([*traits, *(f"{name} {ratio:.3f}" for name, ratio in ratios.items())])
    if not all(1 <= ratio <= 1.1 for ratio in ratios.values()):
        return Outcome(seed, "wrong, and called right", detail)
    pairs = list(zip(bits(pte, calls, False), bits(pte, calls, True)))
    if all(a == b for a, b in pairs):
        return Outcome(seed, "the same bits", detail)
    gaps = (abs(np.frombuffer(a, "f4") - np.frombuffer(b, "f4")).max() for a, b in pairs)
    return Outcome(seed, "other bits", f"{detail} by {max(gaps):.3g} {kernels}")


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 100, kind="pte"))
