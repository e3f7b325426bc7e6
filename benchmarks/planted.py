"""Mutation testing of the verdict: one seeded fault is planted in each lowering.

python benchmarks/planted.py [--count 1000] [--first SEED] [--jobs 2] [--target xnnpack]
"""

from __future__ import annotations

import random
import runpy
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
from executorch.exir import to_edge_transform_and_lower
from plants import PLACES, Plant
from seeded import Outcome, main

import graphlint
from graphlint.backend import for_target
from graphlint.settings import Settings
from graphlint.toolchain.quantization import quantized

SHAPE = 1, 8, 8, 8
DEEP, DEEP_SHARE = 20, 0.25
#: A fault counts if it moves some tensor by more than this many steps.
LEAST_STEPS = 2
#: Every layer keeps the shape. `{a}` is the latest value, `{b}` an earlier one, `{m}` a module.
_LAYERS = [
    ("{m}({a})", "nn.Conv2d(8, 8, 3, padding=1)"),
    ("{m}({a}).relu()", "nn.Conv2d(8, 8, 3, padding=1)"),
    ("{m}({a})", "nn.Conv2d(8, 8, 3, padding=1, groups=8)"),
    ("{m}({a})", "nn.Linear(8, 8)"),
    ("{m}(torch.cat([{a}, {b}], 1))", "nn.Conv2d(16, 8, 1)"),
    ("{m}(F.pad({a}, (2, 0, 2, 0)))", "nn.Conv2d(8, 8, 3)"),
    ("{a} + {b}", None),
    ("{a} - {b}", None),
    ("{a} * {b}", None),
    ("torch.maximum({a}, {b})", None),
    ("{a}.sigmoid()", None),
    ("{a}.tanh()", None),
    ("F.hardtanh({a}, -0.5, 2.0)", None),
    ("{a}.permute(0, 1, 3, 2)", None),
    ("F.avg_pool2d({a}, 3, 1, 1)", None),
]
_MODEL = """import torch
from torch import nn
from torch.nn import functional as F
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([{modules}])
    def forward(self, x, y):
        v0 = x - y.tanh()
{lines}
        first = v{last} * v{other}
        second = v{last} - v0
        return first, second
"""
_FIRST_LINE = 9
_DRAWS = 12
_BEFORE = ["rewrite", "conversion", "edge pass"]
#: Faults are planted only in what is run.
_PLACES_OF = {
    "ethos-u": [*_BEFORE, "Arm pass", "serializer", "Vela", "file"],
    **dict.fromkeys(("tosa", "vgf"), (*_BEFORE, "Arm pass", "serializer")),
    **dict.fromkeys(("portable", "cortex-m"), (*_BEFORE, "plan")),
    "xnnpack": [*_BEFORE, "XNNPACK"],
}
#: These would stop a lowering with no fault planted, so such a model is drawn again.
_STOCK_FAULTS = {"lost-activation", "miscompiled-delegate", "lost-transpose"}


def written(chance: random.Random, depth: int, plant: Plant) -> Any:
    """A model with a line for each layer, two inputs and two outputs."""
    modules, lines = [], []
    for index in range(1, depth):
        call, module = chance.choice(_LAYERS if index > 1 else _LAYERS[:4])
        earlier = f"v{chance.randrange(max(index - 5, 0), max(index - 1, 1))}"
        call = call.format(a=f"v{index - 1}", b=earlier, m=f"self.layers[{len(modules)}]")
        lines.append(f"        v{index} = {call}")
        modules += [module] if module else []
    other = chance.randrange(1, depth - 1)
    source = _MODEL.format(
        modules=", ".join(modules), lines="\n".join(lines), last=depth - 1, other=other
    )
    Path(plant.file).write_text(source)
    numbered = enumerate(source.splitlines(), 1)
    plant.tables = [at for at, line in numbered if ".tanh" in line or ".sigmoid" in line]
    plant.ends = {_FIRST_LINE}, {_FIRST_LINE + depth, _FIRST_LINE + depth + 1}
    return runpy.run_path(plant.file)["Model"]().eval()


def lowered(model: Any, plant: Plant, target: str, guard: Callable[[], Any]) -> graphlint.Report:
    exported = torch.export.export(model, (torch.randn(SHAPE), torch.randn(SHAPE)))
    try:
        with plant.planted(type(for_target(target).quantizer(Settings(target)))), guard() as report:
            backend, settings = for_target(target), Settings(target, memory_mode="Shared_Sram")
            calls = [("forward", exported.example_inputs[0])]
            programs = quantized({"forward": exported}, calls, lambda: backend.quantizer(settings))
            plant.hold(programs["forward"])
            config = backend.edge_config() or lowering.LENIENT
            edge = to_edge_transform_and_lower(
                programs, plant.passes(), backend.partitioners(settings), compile_config=config
            )
            passes = backend.passes(settings, list(programs.values()))
            (edge.transform(passes) if passes else edge).to_executorch()
    except graphlint.LintError as error:
        return error.report
    return report


def judge(seed: int, target: str = "ethos-u") -> Outcome:
    """Draws until a fault has found a victim, and has moved a tensor far enough to count."""
    chance = random.Random(seed)
    place = _PLACES_OF[target][seed % len(_PLACES_OF[target])]
    kind, is_deep = chance.choice(PLACES[place]), chance.random() < DEEP_SHARE
    # Costs have no part in the verdict, and take time.
    costs = [name for name, rule in graphlint.rules.all_rules().items() if rule.cost]
    for _ in range(_DRAWS):
        torch.manual_seed(chance.randrange(2**31))
        with tempfile.TemporaryDirectory() as folder:
            plant = Plant(place, kind, chance, str(Path(folder, "model.py")))
            model = written(chance, DEEP if is_deep else chance.randint(3, 4), plant)
            npu = chance.choice([lowering.U55, lowering.U85])
            report = lowered(
                model,
                plant,
                npu if target == "ethos-u" else target,
                lambda: graphlint.guard(ignore=costs, no_cache=True),
            )
        if plant.steps > LEAST_STEPS and _STOCK_FAULTS.isdisjoint(f.rule for f in report.errors):
            break
    else:
        return Outcome(seed, "not planted", f"{place}, {kind}: {report.errors[:1]}")
    lines = {error.source.line for error in report.errors if error.source}
    verdict = "stopped at the right line" if lines & plant.lines else "stopped elsewhere"
    told = "; ".join(f"{f.rule} by {f.introduced_by}: {f.message}" for f in report.errors)
    detail = (
        f"{place}, {kind}, {'deep' if is_deep else 'tiny'}, {plant.what}, {plant.steps:.0f} steps, "
        f"lines {sorted(plant.lines)}: {report.verdict} at {sorted(lines)} {told}"
    )
    return Outcome(
        seed, verdict if report.errors and report.verdict == "differs" else "escaped", detail
    )


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 1000, target="ethos-u"))
