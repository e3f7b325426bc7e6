"""Small random quantized models under the guard, with torch's quantized model as their judge.

python benchmarks/random_models.py --count 1000 [--first SEED] [--jobs 2]
"""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
from noisy_runs import NoisyRuns
from seeded import Outcome, main

import graphlint

Tensor = torch.Tensor
Step = Callable[[Tensor, Tensor], Tensor]


class RandomModel(nn.Module):
    """Each step reads the latest value, and sometimes an earlier one of the same shape."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.chance = chance = random.Random(seed)
        self.layers = nn.ModuleList()
        self.shape = (
            chance.choice([1, 1, 2]),
            *(chance.choice([3, 4, 6, 8, 12, 16]) for _ in range(3)),
        )
        self.steps: list[tuple[Step, int]] = []
        values = [torch.zeros(self.shape)]
        kinds = (
            [self.permute] * 3
            + [self.reshape] * 2
            + [self.unary, self.binary, self.convolve, self.convolve_oddly]
        )
        kinds += [
            self.linear,
            self.matmul,
            self.reduce,
            self.cut,
            self.join,
            self.softmax,
            self.rare,
            *[self.crop, self.reduce, self.join] * 2,
            self.difference,
            self.pad,
        ]
        for _ in range(chance.randint(3, 7)):
            other = chance.choice([i for i, v in enumerate(values) if v.shape == values[-1].shape])
            step = chance.choice(kinds)(values[-1]) or self.unary(values[-1])
            self.steps.append((step, other))
            with torch.no_grad():
                values.append(step(values[-1], values[other]))
        self.returned = [
            len(values) - 1,
            *chance.sample(range(1, len(values)), chance.choice([0, 0, 1, 2])),
        ]
        self.is_stateful = chance.random() < 0.12
        self.register_buffer("state", torch.zeros_like(values[-1]))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        values = [x]
        for step, other in self.steps:
            values.append(step(values[-1], values[other]))
        if self.is_stateful:
            values[-1] = values[-1] + self.state
            self.state.copy_(values[-1] * 0.5)
        return tuple(values[index] for index in self.returned)

    def layer(self, module: nn.Module) -> Step:
        self.layers.append(module)
        index = len(self.layers) - 1
        return lambda x, _: self.layers[index](x)

    def permute(self, x: Tensor) -> Step:
        order = self.chance.sample(range(x.dim()), x.dim())
        return lambda x, _: x.permute(order)

    def reshape(self, x: Tensor) -> Step:
        shape, axis = list(x.shape), self.chance.randrange(x.dim())
        factor = next((f for f in (4, 3, 2) if shape[axis] % f == 0), 1)
        if x.dim() > 2 and axis and (x.dim() > 4 or self.chance.random() < 0.5):
            shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
        elif x.dim() < 5:
            shape[axis : axis + 1] = [shape[axis] // factor, factor]
        return lambda x, _: x.reshape(shape)

    def unary(self, x: Tensor) -> Step:
        choices = [
            torch.relu,
            torch.sigmoid,
            torch.tanh,
            torch.abs,
            lambda v: 1 - v,
            lambda v: v * 0.3,
        ]
        function = self.chance.choice(choices)
        return lambda x, _: function(x)

    def binary(self, x: Tensor) -> Step:
        return self.chance.choice(
            [torch.add, torch.mul, torch.maximum, lambda a, b: a - b.sigmoid()]
        )

    def convolve(self, x: Tensor) -> Step | None:
        if x.dim() != 4:
            return None
        kernel = self.chance.randint(1, min(4, *x.shape[2:]))
        stride, padding = self.chance.choice([1, 1, 2, 4]), self.chance.randint(0, kernel // 2)
        return self.layer(
            nn.Conv2d(x.shape[1], self.chance.choice([4, 16, 24]), kernel, stride, padding)
        )

    def convolve_oddly(self, x: Tensor) -> Step | None:
        """Dilated, depthwise or transposed, along a line or over an image."""
        if x.dim() not in (3, 4):
            return None
        choice, channels = self.chance.choice, x.shape[1]
        if self.chance.random() < 0.3 and x.numel() < 2000:
            stride, kernel = choice([(2, 2), (2, 3), (2, 4), (3, 3)])
            transposed = nn.ConvTranspose1d if x.dim() == 3 else nn.ConvTranspose2d
            return self.layer(
                transposed(channels, choice([4, 16]), kernel, stride, int(kernel > stride))
            )
        stride, dilation = choice([(1, 1), (1, 3), (1, 4), (1, 6), (2, 4), (4, 1)])
        groups = choice([1, channels])
        depth = choice([4, 16]) if groups == 1 else channels * choice([1, 2])
        plain = nn.Conv1d if x.dim() == 3 else nn.Conv2d
        return self.layer(plain(channels, depth, 3, stride, dilation, dilation, groups))

    def linear(self, x: Tensor) -> Step:
        return self.layer(nn.Linear(x.shape[-1], self.chance.choice([6, 12, 32])))

    def matmul(self, x: Tensor) -> Step | None:
        return (
            (lambda a, b: a @ b.transpose(-1, -2))
            if x.dim() in (3, 4) and x.shape[-2] <= 32
            else None
        )

    def reduce(self, x: Tensor) -> Step:
        function = self.chance.choice([torch.amax, torch.amin, torch.sum, torch.mean])
        axis, keep = self.chance.randrange(1, x.dim()), x.dim() < 3 or self.chance.random() < 0.6
        return lambda x, _: function(x, axis, keep)

    def cut(self, x: Tensor) -> Step | None:
        axis = self.chance.randrange(x.dim())
        half = x.shape[axis] // 2
        return (lambda x, _: x.narrow(axis, 0, half) * x.narrow(axis, half, half)) if half else None

    def crop(self, x: Tensor) -> Step | None:
        axis = self.chance.randrange(x.dim())
        start = self.chance.randint(0, x.shape[axis] // 2)
        part = (slice(None),) * axis + (slice(start, x.shape[axis] - self.chance.randint(0, 1)),)
        return (lambda x, _: x[part]) if x.shape[axis] > 2 else None

    def difference(self, x: Tensor) -> Step | None:
        return (lambda x, _: x[:, 1:] - x[:, :-1]) if x.shape[1] > 1 else None

    def pad(self, x: Tensor) -> Step:
        amounts = [self.chance.randint(0, 2) for _ in range(self.chance.choice([2, 4]))]
        return lambda x, _: nn.functional.pad(x, amounts)

    def join(self, x: Tensor) -> Step:
        axis = self.chance.randrange(x.dim())
        return lambda a, b: torch.cat([a, b.relu()], axis)

    def softmax(self, x: Tensor) -> Step:
        return lambda x, _: x.softmax(-1)

    def rare(self, x: Tensor) -> Step:
        """The first two leave the NPU for the CPU, in float."""
        return self.chance.choice(
            [
                lambda a, _: torch.atan2(a, a.abs() + 1),
                lambda a, _: torch.fmod(a, 5.0),
                lambda a, b: torch.where(a > b.tanh(), a, b.tanh()),
                lambda a, b: torch.ones_like(b) + a,
                lambda a, _: a.clone(),
                lambda a, _: nn.functional.max_pool1d(a.flatten(0, -2), 3, 2, 1),
                lambda a, _: nn.functional.pad(a, (1, 2)),
            ]
        )


@dataclass
class _Run:
    """One lowering. Its results are the `.pte`'s, and its TOSA graphs' on the reference model."""

    report: graphlint.Report
    error: Exception | None = None
    shipped: list[Any] = field(default_factory=list)
    on_reference: list[Any] = field(default_factory=list)

    def rules(self, is_wanted: Callable[[Any], bool]) -> str:
        return ", ".join(sorted({f.rule for f in self.report.findings if is_wanted(f)}))


def storing_state():
    """Without this, every model with state is wrong on a device."""
    from executorch.exir import ExecutorchBackendConfig
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    return ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(["b_"])])


def _lowered(program: Any, target: str, calls: list[Any], **options: Any) -> _Run:
    run = _Run(graphlint.Report())
    for buffer in (value for name, value in program.state_dict.items() if name == "state"):
        buffer.zero_()
    try:
        with (
            graphlint.guard(no_cache=True, **options) as run.report,
            lowering.tosa_capture() as sources,
        ):
            edge = lowering.lower(program, target)
            module = copy.deepcopy(edge.exported_program()).module()
            run.on_reference = [lowering.run_module(module, call, sources) for call in calls]
            simulator = graphlint.Simulator(edge.to_executorch(storing_state()).buffer)
        results = (simulator.run(*(value.numpy() for value in call)) for call in calls)
        run.shipped = [list(map(torch.from_numpy, r[-len(run.on_reference[0]) :])) for r in results]
    except Exception as error:
        run.error = error
    return run


def _same_bits(first: list[Any], second: list[Any]) -> bool:
    return all(torch.equal(a, b) for old, new in zip(first, second) for a, b in zip(old, new))


def judge(seed: int) -> Outcome:
    """Stock is lowered too where something was changed or stopped, with every rule off."""
    torch.manual_seed(seed)
    target = (lowering.U85, lowering.U55)[seed % 2]
    model = RandomModel(seed).eval()
    example = torch.randn(model.shape)
    try:
        with torch.no_grad():
            program = lowering.quantize(torch.export.export(model, (example,)), target)
    except Exception as error:
        return Outcome(seed, "not quantized", repr(error)[:100])
    calls = [(example,), (example * -3,), (torch.randn(model.shape),)]
    fixed = _lowered(program, target, calls, fix=True)
    changes, errors = fixed.rules(lambda f: f.fixed), fixed.rules(lambda f: f.severity == "error")
    stock = _lowered(program, target, calls, select=[]) if changes or fixed.error else fixed
    oracle = NoisyRuns(program, calls)

    def is_right(run: _Run) -> bool:
        return (
            not run.error
            and _same_bits(run.shipped, run.on_reference)
            and oracle.allows(run.shipped)
        )

    reasons = {link.reason for run in (stock, fixed) for link in run.report.links.values()}
    detail = "; ".join(
        filter(None, (changes, errors, *reasons, fixed.error and repr(fixed.error)[:100]))
    )
    after = "stopped" if fixed.error else fixed.report.verdict
    if any(run.report.verdict == "agrees" and not is_right(run) for run in (stock, fixed)):
        verdict = "wrong, and called right"
    elif stock.error:
        verdict = f"stock fails; fixed: {after}"
    elif not is_right(stock):
        verdict = f"stock is wrong and {stock.report.verdict}; fixed: {after}"
    elif stock.report.verdict == "differs":
        verdict = "false error"
    elif fixed.error:
        verdict = "broken by a fix"
    elif not _same_bits(stock.shipped, fixed.shipped) and "lost-activation" not in changes:
        verdict = "changed by a fix"
    else:
        verdict = f"stock is right and {stock.report.verdict}; fixed: {after}"
    return Outcome(seed, verdict, detail)


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 1000))
