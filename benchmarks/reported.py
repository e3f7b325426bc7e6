"""The dB in a report beside that of a plain loop over `Simulator`.

python benchmarks/reported.py [--count 20]
"""

from __future__ import annotations

import copy
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
import numpy as np
import stateful
import torch
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from seeded import Outcome, main
from streaming import Tracker
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

import graphlint

_WITH_STATE = [
    Tracker,
    stateful.gru,
    stateful.causal_convolution,
    lambda: Tracker(size=8),
    stateful.gru,
]
_ACTIVATIONS = nn.ReLU, nn.Tanh, nn.GELU, nn.Sigmoid


def trained(model: nn.Module, calls: Any) -> tuple[Any, bytes, Any]:
    quantizer = EthosUQuantizer(lowering.EthosUCompileSpec(lowering.U85))
    quantizer.set_global(get_symmetric_quantization_config(is_qat=True))
    with graphlint.guard() as report:
        module = torch.export.export(model.train(), (calls[0],)).module(check_guards=False)
        prepared = prepare_qat_pt2e(module, quantizer)
        optimizer = torch.optim.SGD(prepared.parameters(), 0.01)
        for x in calls:
            optimizer.zero_grad(), (prepared(x) - 1).square().mean().backward(), optimizer.step()
        reference = copy.deepcopy(prepared)
        program = torch.export.export(convert_pt2e(prepared), (calls[0],))
        return reference, lowering.lower(program).to_executorch().buffer, report


def judge(seed: int) -> Outcome:
    """Five have state and 1,000 frames, three are trained, and the rest get louder call by call."""
    torch.manual_seed(seed)
    target, width = (lowering.U55, lowering.U85)[seed % 2], 2 + seed
    layers = nn.Conv2d(2, width, 3), nn.BatchNorm2d(width), _ACTIVATIONS[seed % 4](), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(16 * width, 5)).eval()
    calls, length = (
        torch.randn(60, 2, 2, 6, 6) * torch.linspace(0.2, 3, 60).view(-1, 1, 1, 1, 1),
        60,
    )
    if seed < 5:
        model, calls, length = _WITH_STATE[seed]().eval(), torch.randn(1000, 1, 4), 100
    if seed in (5, 6, 7):
        model, pte, report = trained(model, calls := torch.randn(length := 24, 2, 2, 6, 6))
    else:
        options = {"fix": True, "unsafe_fixes": seed < 5, "ignore": ("float-io",)}
        pte, report = stateful.lowered(model, calls, target, **options)
    simulator = graphlint.Simulator(pte)
    with torch.no_grad():
        pairs = np.array([(model(x).numpy(), simulator.run(x)[0]) for x in calls], float)
    levels = [
        10 * np.log10((part[:, 0] ** 2).sum() / ((part[:, 0] - part[:, 1]) ** 2).sum())
        for part in np.split(pairs, len(pairs) // length)
    ]
    gap, steps = abs(report.accuracy.sqnr - min(levels)), [n.op for n in stateful.instructions(pte)]
    told = f"{target} {report.accuracy.sqnr:.1f} dB, off by {gap:.2f}; {levels[0]:.1f} to {levels[-1]:.1f} {steps}"
    return Outcome(seed, "within 1 dB" if gap < 1 else "wrong, and called right", told)


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 20))
