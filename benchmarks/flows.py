"""Valid ways to quantize and lower, none of which may get an error, with or without fixes.

python benchmarks/flows.py [FLOW ...]
"""

from __future__ import annotations

import contextlib
import copy
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import (
    EthosUQuantizer,
    get_symmetric_a16w8_quantization_config,
    get_symmetric_quantization_config,
)
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import to_edge
from lowering import U85, export, lower, quantized
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

import graphlint

IMAGE = (1, 3, 8, 8)


def network() -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1))


def _with(quantizer: Any, prepare: Callable[..., Any], model: nn.Module) -> Any:
    inputs = (torch.randn(IMAGE),)
    prepared = prepare(torch.export.export(model, inputs).module(check_guards=False), quantizer)
    prepared(*inputs).sum().backward()
    return torch.export.export(move_exported_model_to_eval(convert_pt2e(prepared)), inputs)


def trained() -> Any:
    quantizer = EthosUQuantizer(EthosUCompileSpec(U85))
    quantizer.set_global(get_symmetric_quantization_config(is_qat=True))
    return lower(_with(quantizer, prepare_qat_pt2e, network().train())).to_executorch()


def by_module() -> Any:
    quantizer = EthosUQuantizer(EthosUCompileSpec(U85))
    quantizer.set_global(get_symmetric_quantization_config())
    quantizer.set_module_name("3", get_symmetric_a16w8_quantization_config())
    return lower(_with(quantizer, prepare_pt2e, network().eval())).to_executorch()


def moved(move: Callable[[torch.Tensor], torch.Tensor], width: int) -> Callable[[], Any]:
    def flow() -> Any:
        parts = {"c": nn.Conv2d(3, 4, 3), "fc": nn.Linear(width, 4)}
        return lower(quantized(lambda m, x: m.fc(move(m.c(x))), IMAGE, **parts))

    return flow


def branching() -> Any:
    def function(m: Any, flag: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return torch.cond(flag, lambda v: v + v, lambda v: v * v, (x,))

    program = export(function, torch.tensor(True), (1, 4))
    runs = [(torch.tensor(flag), torch.randn(1, 4)) for flag in (True, False)]
    return lower(lowering.quantize(program, runs=runs))


def to_tosa(specification: str, rows: Any = None) -> Callable[[], Any]:
    def flow() -> Any:
        model = lowering.Model(lambda m, x: x.relu() + x)
        program = torch.export.export(model, (torch.ones(3, 4),), dynamic_shapes=(({0: rows},),))
        return lower(program, partitioner=TOSAPartitioner(TosaCompileSpec(specification)))

    return flow


def for_cortex_m() -> Any:
    from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer

    program = _with(CortexMQuantizer(), prepare_pt2e, network().eval())
    return to_edge(program, compile_config=lowering.LENIENT)


def by_recipe(name: str) -> Callable[[], Any]:
    def flow() -> Any:
        from executorch import export as exporting
        from executorch.backends.arm.recipes import ArmRecipeType

        recipe = exporting.ExportRecipe.get_recipe(ArmRecipeType[name])
        return exporting.export(network().eval(), [(torch.randn(IMAGE),)], recipe)

    return flow


def compiler_command() -> list[str]:
    """Arm's own script, on a model that is written into the current folder."""
    Path("tiny.py").write_text(
        "import torch\nModelUnderTest = torch.nn.Conv2d(3, 4, 3)\nModelInputs = (torch.randn(1, 3, 16, 16),)\n"
    )
    options = f"-m tiny.py -t {U85} -d -q --bundleio --etrecord --intermediates steps"
    return ["executorch.backends.arm.scripts.aot_arm_compiler", *options.split()]


FLOWS: dict[str, Callable[[], Any]] = {
    "QAT": trained,
    "int16 for one module": by_module,
    "narrow": moved(lambda y: y.narrow(1, 1, 2), 6),
    "diagonal": moved(lambda y: y.diagonal(0, 2, 3), 6),
    "expand_as": moved(lambda y: y[:, :1].expand_as(y), 6),
    "a deep copy": lambda: to_edge(
        copy.deepcopy(torch.export.export(network().eval(), (torch.ones(IMAGE),)))
    ),
    "cond": branching,
    "TOSA in float": to_tosa("TOSA-1.0+FP"),
    "TOSA with a dynamic axis": to_tosa("TOSA-1.1+FP+INT+shape", torch.export.Dim("rows", max=8)),
    "Cortex-M": for_cortex_m,
    "the recipe for Ethos-U55": by_recipe("ETHOS_U55_INT8"),
    "the recipe for a16w8": by_recipe("TOSA_A16W8"),
    "the recipe for VGF": by_recipe("VGF_INT8"),
}
#: A fix would hide the false errors that these once got.
ONCE_STOPPED = ("narrow", "diagonal", "expand_as", "QAT")


if __name__ == "__main__":
    for name in sys.argv[1:] or FLOWS:
        for fix in (False, True):
            with graphlint.guard(fix=fix) as report, contextlib.redirect_stdout(io.StringIO()):
                FLOWS[name]()
            print(name, f"fix={fix}", sorted({f.rule for f in report.findings}), sep="\t")
