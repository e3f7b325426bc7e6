"""Generated models on the portable kernels and XNNPACK, judged by ExecuTorch's whole runtime.

python benchmarks/on_cpus.py [--count 100] [--first SEED] [--jobs 2]

A model is right if the stock `.pte` gives torch's result there. graphlint must then report no error.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from random_models import RandomModel, storing_state
from seeded import Outcome, main
from torch import nn
from torch._higher_order_ops.scan import scan
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import graphlint

KINDS = "float16", "dynamic", "scan", "channels-last", "float32", "int8"
#: The least dB at which the runtime counts as giving torch's result.
_CLOSE = {"float16": 40, "dynamic": 25, "int8": 25}
_RUN = """
import pickle, sys
from executorch.runtime import Runtime
import executorch.kernels.quantized
program = Runtime.get().load_program(sys.argv[1] + "/model.pte")
inputs = pickle.load(open(sys.argv[1] + "/inputs", "rb"))
outputs = [value.double().numpy() for value in program.load_method("forward").execute(inputs)]
pickle.dump(outputs, open(sys.argv[1] + "/outputs", "wb"))
"""


class Recurrent(nn.Module):
    def __init__(self, width: int, reverse: bool) -> None:
        super().__init__()
        self.layer, self.reverse = nn.Linear(width, width), reverse

    def forward(self, frames):
        def step(state, frame):
            state = torch.tanh(self.layer(state) + frame)
            return state, state * 2

        return scan(step, torch.zeros_like(frames[0]), frames, reverse=self.reverse)


def generated(seed: int, kind: str) -> tuple[nn.Module, torch.Tensor]:
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    rows, *widths = map(int, random.integers(2, 40, random.integers(3, 6)))
    if kind == "scan":
        return Recurrent(widths[0], seed % 5 == 0), torch.randn(rows % 9 + 2, 2, widths[0])
    if kind == "dynamic" or (kind == "float16" and seed < 24):
        between = nn.ReLU, nn.GELU, nn.Sigmoid, nn.Identity
        pairs = ((nn.Linear(a, b), between[random.integers(4)]()) for a, b in pairwise(widths))
        model, x = (
            nn.Sequential(*(layer for pair in pairs for layer in pair)),
            torch.randn(rows, widths[0]),
        )
    elif kind == "channels-last":
        layers = nn.Conv2d(3, widths[0], 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(widths[0], 4, 1)
        model = (
            nn.Sequential(*layers[: random.integers(1, 5)]) if seed % 4 == 3 else RandomModel(seed)
        )
        x = torch.randn(getattr(model, "shape", (1, 3, 9, 12)))
        x = x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x
    else:
        x = torch.randn((model := RandomModel(seed)).shape)
    return (model.half(), x.half()) if kind == "float16" else (model, x)


def lowered(seed: int, kind: str, target: str):
    model, x = generated(seed, kind)
    program = torch.export.export(model.eval().requires_grad_(False), (x,))
    if kind in ("dynamic", "int8"):
        config = xnnpack.get_symmetric_quantization_config(True, is_dynamic=kind == "dynamic")
        prepared = prepare_pt2e(
            program.module(check_guards=False), xnnpack.XNNPACKQuantizer().set_global(config)
        )
        prepared(x)
        model = convert_pt2e(prepared)
        program = torch.export.export(model, (x,))
    edge = to_edge_transform_and_lower(
        program, partitioner=[XnnpackPartitioner()] * (target == "xnnpack"),
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )  # fmt: skip
    pte = edge.to_executorch(storing_state()).buffer
    return pte, x, torch.utils._pytree.tree_leaves(model(x))


def is_right(pte: bytes, x: torch.Tensor, wanted: list[torch.Tensor], least: float) -> bool:
    """The runtime can abort, so it gets a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.pte").write_bytes(pte)
        Path(folder, "inputs").write_bytes(pickle.dumps([x]))
        if subprocess.run([sys.executable, "-c", _RUN, folder], capture_output=True).returncode:
            return False
        got = pickle.loads(Path(folder, "outputs").read_bytes())
    pairs = zip((value.double().numpy() for value in wanted), got, strict=True)
    return all(
        a.shape == b.shape and ((a - b) ** 2).sum() <= (a**2).sum() / 10 ** (least / 10)
        for a, b in pairs
    )


def judge(seed: int) -> Outcome:
    import executorch.kernels.quantized  # noqa: F401

    kind, target = KINDS[seed % len(KINDS)], ("xnnpack", "portable")[seed // len(KINDS) % 2]
    try:
        stock = lowered(seed, kind, target)
    except Exception as error:
        return Outcome(seed, f"{kind}: stock fails", repr(error)[:100])
    right = is_right(*stock, _CLOSE.get(kind, 70))
    try:
        with graphlint.guard(fix=seed % 4 > 1, no_cache=True) as report:
            lowered(seed, kind, target)
    except graphlint.LintError as error:
        report = error.report
    errors = "; ".join(f"{f.rule}: {f.message}" for f in report.findings if f.severity == "error")
    if right and errors:
        return Outcome(seed, "false error", f"{kind} {target} {errors}")
    found = "an error" if errors else report.verdict
    return Outcome(
        seed, f"{kind}: {'right' if right else 'not right'}, and {found}", f"{target} {errors}"
    )


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 100))
