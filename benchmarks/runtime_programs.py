"""`Simulator` against ExecuTorch's runtime, on programs with CPU operators, branches, state and methods.

python benchmarks/runtime_programs.py [--count 2000] [--first SEED] [--jobs 2]
"""

from __future__ import annotations

import random
import sys
from typing import Any

import numpy as np
import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.extension.pybindings.portable_lib import _load_for_executorch_from_buffer
from seeded import Outcome, main
from torch.nn import functional as F

import graphlint

SHAPE = 2, 3, 4, 4
_UNARY = [
    torch.sin, torch.tanh, torch.erf, torch.round, F.gelu, F.hardswish,
    lambda x: x.softmax(1), lambda x: x.log_softmax(-1), lambda x: F.layer_norm(x, (4, 4)),
    lambda x: x.cumsum(2), lambda x: x.flip(3), lambda x: x.transpose(2, 3).contiguous(),
    lambda x: x.topk(4)[0], lambda x: x.argmax(1, True).float().expand_as(x).contiguous(),
    lambda x: F.avg_pool2d(x, 3, 1, 1), lambda x: F.max_pool2d(x, 3, 1, 1),
    lambda x: x - x.mean((2, 3), True), lambda x: ((x * 9).int() % 4).float(),
    lambda x: x.view(6, -1).roll(1, 0).view_as(x), lambda x: x.clamp(-1, 1).half().float(),
    lambda x: F.conv2d(x, torch.ones(3, 3, 1, 1)),
]  # fmt: skip
_BINARY = [
    torch.add, torch.mul, torch.maximum, torch.matmul, torch.atan2,
    lambda a, b: torch.where(a > b, a, -b), lambda a, b: torch.cat([a[:, :1], b[:, 1:]], 1),
]  # fmt: skip
#: The runtime refuses most programs with one of these.
_RARE = [
    lambda x: x.sort()[0], lambda x: x.tanh().erfinv(),
    lambda x: x.contiguous(memory_format=torch.channels_last),
]  # fmt: skip


class Program(torch.nn.Module):
    def __init__(self, seed: str, state: torch.Tensor | None) -> None:
        super().__init__()
        self.seed = seed
        self.register_buffer("h", state)

    def forward(self, x: torch.Tensor) -> Any:
        chance = random.Random(self.seed)
        values = [x] if self.h is None else [x, x + self.h]
        for _ in range(chance.randint(1, 4)):
            a, b, kind = values[-1], chance.choice(values), chance.random()
            first, second = (chance.choice(_UNARY[:6]) for _ in range(2))
            if kind < 0.08:
                values.append(torch.cond(a.sum() > 0, _branch(first), _branch(second), (b,)))
            elif kind < 0.45:
                values.append(chance.choice(_BINARY)(a, b))
            else:
                values.append(chance.choice(_RARE if kind > 0.96 else _UNARY)(a))
        if self.h is not None:
            self.h.copy_(values[-1].tanh())
        return values[-1] + 1, chance.choice(values) * 2


def _branch(function: Any) -> Any:
    return lambda x: function(x)


def outcomes(run: Any, calls: list[tuple[str, torch.Tensor]], refusal: type) -> list[Any]:
    """The bytes of each call's outputs, up to the first refusal."""
    results: list[Any] = []
    try:
        for name, x in calls:
            results.append([np.ascontiguousarray(y).tobytes() for y in run(name, x)])
    except refusal:
        return ["refused"]
    return results


def judge(seed: int) -> Outcome:
    chance = random.Random(seed)
    torch.manual_seed(seed)
    state = torch.randn(SHAPE) if chance.random() < 0.4 else None
    names = ["forward", "other"][: 1 + (chance.random() < 0.25)]
    # Blank state is whatever the runtime's memory held.
    config = ExecutorchBackendConfig([InitializedMutableBufferPass(["h"])], MemoryPlanningPass())
    try:
        models = {name: Program(f"{seed} {name}", state) for name in names}
        programs = {n: torch.export.export(m, (torch.randn(SHAPE),)) for n, m in models.items()}
        edge = to_edge(programs, compile_config=EdgeCompileConfig(_check_ir_validity=False))
        pte = edge.to_executorch(config).buffer
    except Exception as error:
        return Outcome(seed, "not lowered", repr(error)[:80])
    calls = [(name, torch.randn(SHAPE) + shift) for shift in (1, -1, 0) for name in names]
    modules = {name: _load_for_executorch_from_buffer(pte) for name in names}
    wanted = outcomes(lambda name, x: modules[name].run_method(name, [x]), calls, RuntimeError)
    loaded: list[Any] = []

    def simulated(name: str, x: torch.Tensor) -> Any:
        loaded[:] = loaded or [graphlint.Simulator(pte)]
        return loaded[0].run(x.numpy(), method=name)

    if outcomes(simulated, calls, graphlint.GraphlintError) != wanted:
        return Outcome(seed, "wrong, and called right")
    return Outcome(seed, "both refuse" if wanted == ["refused"] else "the same bits")


if __name__ == "__main__":
    sys.exit(main(judge, __doc__, 2000, per_process=500))
