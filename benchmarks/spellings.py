"""Ordinary PyTorch that stock ExecuTorch leaves on the CPU, at random sizes, under unsafe fixes.

python benchmarks/spellings.py [--count 200] [--first SEED] [--jobs 2]
"""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
from seeded import Outcome, main

import graphlint


def _window(r: random.Random) -> tuple[int, int, int]:
    kernel = r.randint(2, 7)
    return kernel, r.randint(4, 7), r.randint(0, kernel // 2)


def _bound(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
    return lambda x: function(x, *args, **kwargs)


def _resize(mode: str, *factors: float) -> Callable[[random.Random], Any]:
    return lambda r: _bound(F.interpolate, scale_factor=r.choice(factors), mode=mode)


def _filled(r: random.Random) -> Callable[[Any], Any]:
    mask, value = (
        torch.rand(4, 1, 1) < torch.tensor([1, 0, 0.5, 0.5]).view(4, 1, 1),
        r.uniform(-2, 2),
    )
    return _bound(torch.masked_fill, mask, value)


#: For each, the number of spatial axes, and how to draw it.
SPELLINGS: dict[str, tuple[int, Callable[[random.Random], Any]]] = {
    "conv2d": (2, lambda r: nn.Conv2d(4, 4, *_window(r), groups=r.choice([1, 2, 4]))),
    "conv1d": (1, lambda r: nn.Conv1d(4, 4, *_window(r))),
    "max_pool2d": (2, lambda r: nn.MaxPool2d(*_window(r), ceil_mode=r.random() < 0.3)),
    "avg_pool2d": (2, lambda r: nn.AvgPool2d(*_window(r))),
    "conv_transpose2d": (2, lambda r: nn.ConvTranspose2d(4, 4, r.randint(3, 5), r.randint(3, 4), r.randint(0, 1), r.randint(0, 2))),
    "conv_transpose1d": (1, lambda r: nn.ConvTranspose1d(4, 4, *_window(r), groups=r.choice([1, 2]))),
    "avg_pool1d": (1, lambda r: nn.AvgPool1d(r.randint(2, 5), r.randint(1, 5), r.randint(0, 1))),
    "max_pool1d": (1, lambda r: nn.MaxPool1d(r.randint(2, 5), r.randint(1, 5), r.randint(0, 1))),
    "adaptive_max_pool2d": (2, lambda r: nn.AdaptiveMaxPool2d(r.choice([1, 1, 2, 3]))),
    "conv3d": (3, lambda r: nn.Conv3d(4, 4, 3, r.randint(1, 2), r.randint(0, 1))),
    "bilinear": (2, _resize("bilinear", 2.0, 3.0, 1.5)),
    "bicubic": (2, _resize("bicubic", 2.0, 1.5)),
    "linear": (1, _resize("linear", 2.0, 0.7, 3.0)),
    "nearest": (2, _resize("nearest", 3.0, 0.5, 1.5)),
    "nearest 1-D": (1, _resize("nearest", 2.0, 5.0, 0.25)),
    "unfold": (2, lambda r: nn.Unfold(r.randint(2, 3), 1, r.randint(0, 1), r.randint(1, 2))),
    "index": (2, lambda r: (lambda picks: lambda x: x[:, picks])(r.choices(range(4), k=5))),
    "flip": (2, lambda r: _bound(torch.flip, r.sample([1, 2, 3], r.randint(1, 2)))),
    "instance_norm": (2, lambda r: nn.InstanceNorm2d(4, affine=r.random() < 0.5)),
    "mish": (2, lambda r: nn.Mish()),
    "std": (2, lambda r: _bound(torch.std, r.choice([2, 3]), keepdim=True)),
    "normalize": (2, lambda r: _bound(F.normalize, dim=r.randint(1, 3))),
    "masked_fill": (2, _filled),
    "where": (2, lambda r: (lambda slope: lambda x: torch.where(x > 0, x, slope * x))(r.uniform(0.05, 0.3))),
}  # fmt: skip


class Between(nn.Module):
    def __init__(self, middle: Any, x: torch.Tensor) -> None:
        super().__init__()
        self.first, self.middle = nn.Linear(x.shape[-1], x.shape[-1]), middle
        self.last = nn.Linear(middle(x).shape[-1], 8)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.last(self.middle(self.first(x)))


def drawn(name: str, seed: int) -> Any:
    torch.manual_seed(seed)
    chance, (axes, draw) = random.Random(seed), SPELLINGS[name]
    x = torch.randn(
        1, 4, *(chance.randint(*{1: (16, 40), 2: (8, 17), 3: (4, 7)}[axes]) for _ in range(axes))
    )
    return torch.export.export(Between(draw(chance), x).eval(), (x,))


def outcome(name: str, target: str, seed: int) -> Outcome:
    program, label = drawn(name, seed), f"{seed} {name} {target}"
    inputs, (wanted,) = program.example_inputs[0], lowering.outputs(program)
    try:
        with graphlint.guard(
            fix=True, unsafe_fixes=True, ignore=["float-io", "boundary-transpose"]
        ) as report:
            edge = lowering.lower(lowering.quantize(program, target), target)
    except graphlint.LintError as error:
        return Outcome(label, "broken by a fix", error.report.errors[0].message)
    if left := [
        node.name
        for node in lowering.calls(edge)
        if not any(w in node.name for w in ("quantize", "delegate", "getitem"))
    ]:
        return Outcome(
            label,
            "split",
            f"{left[:3]} {[f.notes.get('not fixed') for f in report.findings if not f.fixed]}",
        )
    off = float((lowering.simulated(edge, inputs)[0] - wanted).norm() / wanted.norm())
    is_whole = lowering.delegates(edge) == 1
    return Outcome(
        label,
        "split" if not is_whole else "whole" if off < 0.05 else "whole, above 5%",
        f"{off:.1%}",
    )


def judge(seed: int) -> Outcome:
    """Seeds take the spellings in turn, on Ethos-U55 and then on Ethos-U85."""
    turn, index = divmod(seed, len(SPELLINGS))
    return outcome(list(SPELLINGS)[index], (lowering.U55, lowering.U85)[turn % 2], seed)


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 8 * len(SPELLINGS)))
