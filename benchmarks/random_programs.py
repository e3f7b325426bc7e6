"""Small programs with state, views and dynamic sizes, before and after `graphlint.fix`.

The judges are torch's own `module()` and ExecuTorch's runtime.

python benchmarks/random_programs.py [--count 5000] [--first SEED] [--jobs 2]
"""

from __future__ import annotations

import copy
import random
import sys
from pathlib import Path
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed
from executorch.exir import EdgeCompileConfig, to_edge

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering
from seeded import Outcome, main

import graphlint

_QDQ = torch.ops.quantized_decomposed
_NARROW = 0.25, 0, -127, 127, torch.int8
#: Each keeps a tensor of two axes, and all arithmetic is exact in any layout.
VALUES = [
    lambda a, b: a.t().t(),
    lambda a, b: a.t().contiguous().t(),
    lambda a, b: a.clone(),
    lambda a, b: a.clone().reshape(-1).view(a.shape),
    lambda a, b: a.unsqueeze(1).transpose(0, 1).squeeze(0),
    lambda a, b: a.contiguous(),
    lambda a, b: a.t().detach().t(),
    lambda a, b: (a.t() * 2).t(),
    lambda a, b: a.t().contiguous().relu().t(),
    lambda a, b: a * 2,
    lambda a, b: a * 2 + a * 2,
    lambda a, b: a + b,
    lambda a, b: a[:, :],
    lambda a, b: _QDQ.dequantize_per_tensor(_QDQ.quantize_per_tensor(a, *_NARROW), *_NARROW),
    lambda a, b: torch.cond(b.sum() > 0, lambda v: v.t().t() + 1, lambda v: v * 2, (a,)),
]
WRITES = [
    lambda a, b: a.add_(b),
    lambda a, b: a.copy_(b),
    lambda a, b: a.copy_(b * 2),
    lambda a, b: a.contiguous().clamp_(max=1),
    lambda a, b: a[:1].mul_(2),
    lambda a, b: a[:, 1:].copy_(b[:, 1:] + 1),
]


class RandomProgram(torch.nn.Module):
    """A dynamic input meets the state through its first row."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        chance = random.Random(seed)
        self.is_dynamic, self.is_functional = chance.random() < 0.25, chance.random() < 0.4
        self.register_buffer("a", torch.zeros(4, 3))
        self.register_buffer("b", self.a[:] if chance.random() < 0.2 else torch.zeros(4, 3))
        self.steps, count = [], 3
        for _ in range(chance.randint(3, 7)):
            first, second = (chance.choice([count - 1, chance.randrange(count)]) for _ in range(2))
            if chance.random() < 0.3:
                self.steps.append((chance.choice(WRITES), chance.choice([1, 2, first]), second))
            else:
                self.steps.append((chance.choice(VALUES), first, second))
                count += 1
        self.returned = [count - 1, *chance.sample(range(count), chance.randint(0, 2))]

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        values = [x, self.a, self.b]
        for step, first, second in self.steps:
            a, b = values[first], values[second]
            is_alike = not self.is_dynamic or isinstance(a.shape[0], int) == isinstance(
                b.shape[0], int
            )
            result = step(a, b if is_alike else b[:1])
            values += [result] if step in VALUES else []
        return tuple(values[index] for index in self.returned)


def exported(model: RandomProgram) -> Any:
    sizes = [{0: torch.export.Dim("rows", min=1, max=6)}] if model.is_dynamic else None
    program = torch.export.export(model, (torch.randn(4, 3),), dynamic_shapes=sizes)
    return program.run_decompositions({}) if model.is_functional else program


def in_torch(program: Any, inputs: list[torch.Tensor]) -> list[Any]:
    """For each call: the results, the state, the strides, and which outputs share memory with what."""
    module, seen = copy.deepcopy(program).module(), []
    for x in map(torch.clone, inputs):
        outputs, held = module(x), [x, module.a, module.b]
        memory = [tensor.untyped_storage().data_ptr() for tensor in (*held, *outputs)]
        shared = {(i, j) for i in range(len(memory)) for j in range(i) if memory[i] == memory[j]}
        strides = [[s for s, n in zip(o.stride(), o.shape) if n > 1] for o in outputs]
        seen.append(([tensor.tolist() for tensor in (*held, *outputs)], strides, shared))
    return seen


def on_runtime(program: Any, inputs: list[torch.Tensor]) -> Any:
    config = EdgeCompileConfig(_check_ir_validity=False)
    try:
        manager = to_edge(copy.deepcopy(program), compile_config=config).to_executorch()
        return [
            result.tolist()
            for result in lowering.on_runtime(manager, [(x.clone(),) for x in inputs], -1)
        ]
    except Exception:
        return None


def judge(seed: int) -> Outcome:
    torch.manual_seed(seed)
    model = RandomProgram(seed)
    rows = (4, 1, 6, 4) if model.is_dynamic else (4, 4, 4)
    inputs = [torch.randint(-40, 40, (count, 3)).float() for count in rows]
    try:
        program = exported(model)
        wanted = in_torch(program, inputs)
    except Exception as error:
        return Outcome(seed, "torch refuses it", repr(error)[:80])
    result = graphlint.fix(program)
    rules = ", ".join(sorted({finding.rule for finding in result.report.findings if finding.fixed}))
    if result.program is program:
        return Outcome(seed, "nothing fixed")
    try:
        got = in_torch(result.program, inputs)
    except Exception as error:
        return Outcome(seed, "broken by a fix", f"{rules}: {error!r}"[:200])
    if any(old[:2] != new[:2] or not new[2] <= old[2] for old, new in zip(wanted, got)):
        return Outcome(seed, "changed by a fix", rules)
    right, fixed = [call[0][-1] for call in wanted], on_runtime(result.program, inputs)
    if fixed != right and (stock := on_runtime(program, inputs)) and (stock == right or not fixed):
        return Outcome(
            seed, "changed by a fix" if fixed else "broken by a fix", f"{rules}, on the runtime"
        )
    return Outcome(seed, "fixed, same results", rules)


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 5000))
