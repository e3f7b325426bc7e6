"""Mutation testing of the verdict: one seeded fault is planted in each lowering.

python benchmarks/planted.py [--count 1000] [--first SEED] [--jobs 2] [--target xnnpack]
"""

from __future__ import annotations

import copy
import random
import re
import runpy
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
from executorch.exir import to_edge_transform_and_lower
from plants import PLACES, Plant
from seeded import Outcome, main

import graphlint
from graphlint.backend import for_target
from graphlint.settings import Settings
from graphlint.toolchain.driver import links
from graphlint.toolchain.trials.quantizing import quantized

SHAPE = 1, 8, 8, 8
DEEP, DEEP_SHARE = 20, 0.25
INT16_SHARE, TOKENS = 0.25, 500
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
    ("F.scaled_dot_product_attention({a}, {b}, {b})", None),
    ("{a}.softmax(-1) @ {b}", None),
    ("{m}({a})", "nn.LayerNorm(8)"),
    ("{m}({a})", "nn.GroupNorm(2, 8)"),
    ("{a} - {b}.flatten(1).sum(1) / 64", None),
    ("{a} + {m}(ids)", f"nn.Embedding({TOKENS}, 8)"),
    ("{a} * {m}({b})", "Memory()"),
]
#: A fault that only some layers can have gets a model with one of them.
_NEEDS = {
    "clamp": "hardtanh", "embedding row": "ids", "wrap": "sum|@|attention", "zero point": "@|attention",
    **dict.fromkeys(("table entry", "table too high", "quarter of a table"), "[.]tanh|sigmoid|softmax|Norm"),
}  # fmt: skip
_MODEL = """import torch
from torch import nn
from torch.nn import functional as F
class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.zeros(1, 8, 8, 8))
    def forward(self, x):
        total = self.state * 0.5 + x
        self.state.copy_(total)
        return total
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([{modules}])
    def forward(self, x, y, ids):
        v0 = x - y.tanh()
{lines}
        first = v{last} * v{other}
        second = v{last} - v0
        return first, second
"""
_FIRST_LINE = 17
_DRAWS = 12
_BEFORE = ["rewrite", "conversion", "edge pass"]
#: Faults are planted only in what is run.
_PLACES_OF = {
    "ethos-u": [*_BEFORE, "Arm pass", "file", *["serializer", "Vela"] * 3],
    **dict.fromkeys(("tosa", "vgf"), (*_BEFORE, "Arm pass", "serializer")),
    **dict.fromkeys(("portable", "cortex-m"), (*_BEFORE, "plan")),
    "xnnpack": [*_BEFORE, "XNNPACK"],
}


def written(chance: random.Random, depth: int, plant: Plant) -> Any:
    """A model with a line for each layer, three inputs and two outputs."""
    modules, lines = [], []
    for index in range(1, depth):
        needed = [layer for layer in _LAYERS if re.search(_NEEDS.get(plant.kind, ""), str(layer))]
        call, module = chance.choice({1: _LAYERS[:4], 2: needed}.get(index, _LAYERS))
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
    plant.tables = [
        at for at, line in numbered if re.search("tanh|sigmoid|softmax|attention|layers", line)
    ]
    plant.ends = {_FIRST_LINE}, {_FIRST_LINE + depth, _FIRST_LINE + depth + 1}
    return runpy.run_path(plant.file)["Model"]().eval()


def lowered(model: Any, inputs: Any, settings: Settings, plant: Plant | None) -> graphlint.Report:
    exported = torch.export.export(copy.deepcopy(model), inputs)
    # Costs and the search for the guilty pass have no part in the verdict, and take time.
    costs = [name for name, rule in graphlint.rules.all_rules().items() if rule.cost]
    backend, guard = for_target(settings.target), graphlint.guard(ignore=costs, no_cache=True)
    planting = plant.planted(type(backend.quantizer(settings))) if plant else nullcontext()
    try:
        with planting, patch.object(links, "MAX_SUSPECTS", 0), guard as report:
            calls = [("forward", inputs)] * 2
            programs = quantized({"forward": exported}, calls, lambda: backend.quantizer(settings))
            if plant:
                plant.hold(programs["forward"])
            config = backend.edge_config() or lowering.LENIENT
            edge = to_edge_transform_and_lower(
                programs,
                plant and plant.passes(),
                backend.partitioners(settings),
                compile_config=config,
            )
            passes = backend.passes(settings, list(programs.values()))
            (edge.transform(passes) if passes else edge).to_executorch()
    except graphlint.LintError as error:
        return error.report
    return report


def judge(seed: int, target: str = "ethos-u") -> Outcome:
    """Draws until a fault changes a result, in a model that lowers rightly without it."""
    chance = random.Random(seed)
    place = _PLACES_OF[target][seed % len(_PLACES_OF[target])]
    kind, is_deep = chance.choice(PLACES[place]), chance.random() < DEEP_SHARE
    for _ in range(_DRAWS):
        torch.manual_seed(chance.randrange(2**31))
        inputs = torch.randn(SHAPE), torch.randn(SHAPE), torch.randint(TOKENS, SHAPE[:-1]).int()
        is_wide = target == "ethos-u" and chance.random() < INT16_SHARE
        npu = chance.choice([lowering.U55, lowering.U85]) if target == "ethos-u" else target
        settings = Settings(npu, memory_mode="Shared_Sram", quantize="16x8" if is_wide else "int8")
        with tempfile.TemporaryDirectory() as folder:
            plant = Plant(place, kind, chance, str(Path(folder, "model.py")))
            model = written(chance, DEEP if is_deep else chance.randint(3, 4), plant)
            report = lowered(model, inputs, settings, plant)
            lines = {error.source.line for error in report.errors if error.source}
            is_named = bool(lines & plant.lines) and {f.rule for f in report.errors} == {"result-mismatch"}  # fmt: skip
            if plant.counts and (is_named or not report.errors or not lowered(model, inputs, settings, None).errors):  # fmt: skip
                break
    else:
        return Outcome(seed, "not planted", f"{place}, {kind}: {report.errors[:1]}")
    verdict = "stopped at the right line" if lines & plant.lines else "stopped elsewhere"
    verdict = verdict if report.verdict == "differs" else "stopped before it was compared"
    told = "; ".join(f"{f.rule}: {f.message}" for f in report.errors)
    example = any(link.counterexample for link in report.links.values())
    detail = (
        f"{place}, {kind}, {'deep' if is_deep else 'tiny'}, {npu}, {settings.quantize}, {plant.what}, "
        f"lines {sorted(plant.lines)}: {report.verdict} at {sorted(lines)} {told}"
        f"{'' if example else ' (no counterexample)'}"
    )
    return Outcome(seed, verdict if report.errors else "escaped", detail)


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 1000, target="ethos-u"))
