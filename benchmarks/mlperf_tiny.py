"""TFLite models through Vela, beside the same weights in PyTorch through ExecuTorch.

python benchmarks/mlperf_tiny.py MODEL.tflite ...
"""

from __future__ import annotations

import contextlib
import csv
import importlib
import io
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.Model import Model
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering

import graphlint

SYSTEMS = {lowering.U85: "Ethos_U85_SYS_DRAM_Mid", lowering.U55: "Ethos_U55_High_End_Embedded"}
_NAMES = {code: name for name, code in vars(BuiltinOperator).items() if name.isupper()}
_OPTIONS = {
    "CONV_2D": "Conv2DOptions", "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions", "ADD": "AddOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
}  # fmt: skip
_INT32, _SAME = 2, 0


class Rebuilt(nn.Module):
    """The few operators of the MLPerf Tiny models, with NCHW images."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.file = Model.GetRootAs(path.read_bytes(), 0)
        self.tensors, self.steps, self.layers = self.file.Subgraphs(0).Tensors, [], nn.ModuleList()
        graph = self.file.Subgraphs(0)
        self.first = graph.Inputs(0)
        for operator in map(graph.Operators, range(graph.OperatorsLength())):
            code = self.file.OperatorCodes(operator.OpcodeIndex())
            kind = _NAMES[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())]
            inputs, options = operator.InputsAsNumpy().tolist(), _options(kind, operator)
            layer = self.layer(kind, inputs, options)
            has_relu = bool(options and options.FusedActivationFunction())
            self.layers.append(nn.Sequential(*layer, *[nn.ReLU()] * has_relu))
            self.steps.append((inputs[: 1 + (kind == "ADD")], operator.Outputs(0)))

    def real(self, index: int) -> nn.Parameter:
        tensor = self.tensors(index)
        data, grid = self.file.Buffers(tensor.Buffer()).DataAsNumpy(), tensor.Quantization()
        values = data.view(np.int32 if tensor.Type() == _INT32 else np.int8)
        values = values.reshape(tensor.ShapeAsNumpy())
        axis = min(grid.QuantizedDimension(), values.ndim - 1)
        scales = grid.ScaleAsNumpy().reshape([-1 if a == axis else 1 for a in range(values.ndim)])
        return nn.Parameter(torch.tensor(values * scales).float())

    def layer(self, kind: str, inputs: list[int], options: Any) -> list[nn.Module]:
        image = self.tensors(inputs[0]).ShapeAsNumpy().tolist()
        if kind == "FULLY_CONNECTED":
            linear = nn.Linear(*self.real(inputs[1]).shape[::-1])
            linear.weight, linear.bias = map(self.real, inputs[1:])
            return [linear]
        if "CONV" not in kind:
            pool = nn.AdaptiveAvgPool2d(1)
            return {"AVERAGE_POOL_2D": [pool], "RESHAPE": [nn.Flatten()], "SOFTMAX": [nn.Softmax(1)], "ADD": []}[kind]  # fmt: skip
        groups = 1 if kind == "CONV_2D" else image[3]
        weight = self.real(inputs[1]).permute((0, 3, 1, 2) if kind == "CONV_2D" else (3, 0, 1, 2))
        kernel, stride = weight.shape[2:], (options.StrideH(), options.StrideW())
        totals = [
            max((-(-size // step) - 1) * step + taps - size, 0) * (options.Padding() == _SAME)
            for size, taps, step in zip(image[1:3], kernel, stride)
        ]
        is_even = not any(total % 2 for total in totals)
        padding = [total // 2 * is_even for total in totals]
        conv = nn.Conv2d(image[3], len(weight), kernel, stride, padding, groups=groups)
        conv.weight, conv.bias = nn.Parameter(weight.contiguous()), self.real(inputs[2])
        sides = [side for total in totals[::-1] for side in (total // 2, total - total // 2)]
        return [conv] if is_even else [nn.ZeroPad2d(sides), conv]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values = {self.first: x}
        for layer, ((first, *other), result) in zip(self.layers, self.steps):
            x = values[result] = layer(values[first] + values[other[0]] if other else values[first])
        return x

    def sample(self) -> tuple[torch.Tensor]:
        """Noise over the middle half of the input's range."""
        tensor = self.tensors(self.first)
        grid, levels = tensor.Quantization(), torch.randint(-64, 64, tensor.ShapeAsNumpy().tolist())
        x = (levels - int(grid.ZeroPoint(0))) * grid.Scale(0)
        return (x.permute(0, 3, 1, 2).contiguous() if x.dim() == 4 else x,)


def _options(kind: str, operator: Any) -> Any:
    if name := _OPTIONS.get(kind):
        options = getattr(importlib.import_module(f"ethosu.vela.tflite.{name}"), name)()
        options.Init(operator.BuiltinOptions().Bytes, operator.BuiltinOptions().Pos)
        return options


def as_tflite(path: Path, target: str) -> int:
    flags = f"--accelerator-config={target} --config=Arm/vela.ini --memory-mode=Shared_Sram --system-config={SYSTEMS[target]}"
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "ethosu.vela",
            path,
            *flags.split(),
            "--output-dir",
            folder,
        ]
        subprocess.run(command, check=True, capture_output=True)
        (summary,) = Path(folder).glob("*_summary_*.csv")
        return int(float(next(csv.DictReader(summary.read_text().splitlines()))["cycles_total"]))


def row(path: Path, target: str) -> str:
    torch.manual_seed(0)
    model = Rebuilt(path).eval()
    runs = [model.sample() for _ in range(8)]
    program, reports = torch.export.export(model, runs[0]), []
    for is_unsafe in (False, True):
        guard = graphlint.guard(fix=True, unsafe_fixes=is_unsafe, optimize="cycles")
        with guard as report, contextlib.redirect_stdout(io.StringIO()):
            lowering.lower(lowering.quantize(program, target, runs), target)
        reports.append(report)
        print(report, file=sys.stderr)
    safe, unsafe = reports
    cycles = as_tflite(path, target), safe.before.cycles, safe.after.cycles, unsafe.after.cycles
    cells = [
        *(f"{count:,}" for count in cycles),
        f"{safe.accuracy.sqnr:.1f} to {unsafe.accuracy.sqnr:.1f}",
    ]
    return f"| {path.stem} | {target} | {' | '.join(cells)} |"


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    print(
        f"| Model | NPU | TFLite | Stock | Safe fixes | Unsafe fixes | dB |\n|---|---{'|--:' * 5}|"
    )
    for name in sys.argv[1:]:
        for npu in SYSTEMS:
            print(row(Path(name), npu), flush=True)
