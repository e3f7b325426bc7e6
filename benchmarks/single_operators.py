"""Models of one operator with drawn arguments, and the TOSA that stock ExecuTorch makes of them."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from torch import nn
from torch.nn import functional as F

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import lowering

from graphlint.compat.programs import delegates_in
from graphlint.formats.tosa import read_tosa
from graphlint.ir.mirror import Mirror
from graphlint.toolchain.fx.reader import mirror_of

IMAGE = 1, 4, 9, 8
Chance = random.Random
#: Gives a module, or a function of `x` and `y`, which are images, and of the indices `at`.
Draw = Callable[[Chance], Any]


def _with(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[..., Any]:
    return lambda x, y, at: function(x, *args, **kwargs)


def _of(function: Callable[..., Any]) -> Draw:
    return lambda _: _with(function)


def _pair(function: Callable[..., Any]) -> Draw:
    return lambda _: lambda x, y, at: function(x, y)


def _constant(function: Callable[..., Any]) -> Draw:
    return lambda r: _with(function, torch.randn(r.choice([(1,), (8,), (4, 1, 1), IMAGE])))


def _window(r: Chance) -> tuple[int, int, int]:
    return (kernel := r.randint(1, 4)), r.randint(1, 3), r.randint(0, kernel // 2)


def _convolution(r: Chance) -> nn.Module:
    options = {
        "dilation": r.randint(1, 2),
        "groups": r.choice([1, 1, 2, 4]),
        "bias": r.random() < 0.7,
    }
    return nn.Conv2d(4, r.choice([4, 8]), *_window(r), **options)


def _axes(r: Chance) -> list[int]:
    return r.sample([1, 2, 3], r.randint(1, 2))


def _resize(mode: str, **options: Any) -> Draw:
    return lambda r: _with(F.interpolate, scale_factor=r.choice([2.0, 4.0]), mode=mode, **options)


_FUNCTIONS = (
    torch.sigmoid, torch.tanh, torch.exp, torch.erf, torch.sin, torch.floor, torch.cos, F.softplus,
    torch.reciprocal, F.gelu, F.silu, F.elu, F.hardswish, F.hardsigmoid,
)  # fmt: skip
#: These round once, so that the exact real result can judge them.
SIMPLE: dict[str, Draw] = {
    "conv2d": _convolution,
    "conv2d, relu": lambda r: nn.Sequential(_convolution(r), r.choice([nn.ReLU(), nn.ReLU6()])),
    "conv1d": lambda r: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 6, *_window(r))),
    "conv3d": lambda r: nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv3d(1, 3, *_window(r))),
    "conv_transpose2d": lambda r: nn.ConvTranspose2d(4, 4, r.randint(2, 3), 2, r.randint(0, 1)),
    "linear": lambda r: nn.Linear(8, r.randint(1, 6), r.random() < 0.7),
    "matmul": _pair(lambda x, y: x @ y.transpose(2, 3)),
    "matmul by a constant": lambda r: _with(torch.matmul, torch.randn(8, r.randint(1, 5))),
    "add": _pair(torch.add),
    "sub": _pair(lambda x, y: x - y[:, :, :1]),
    "mul": _pair(torch.mul),
    "square": _of(lambda x: x * x),
    "add a constant": _constant(torch.add),
    "sub from a constant": _constant(lambda x, k: k - x),
    "mul by a constant": _constant(torch.mul),
    "mul by a number": lambda r: _with(torch.mul, r.uniform(-3, 3)),
    "neg": _of(torch.neg),
    "abs": _of(torch.abs),
    "table": lambda r: _with(r.choice(_FUNCTIONS)),
    "another table": lambda r: _with(r.choice(_FUNCTIONS)),
    "clamp": lambda r: _with(torch.clamp, *r.choice([(-0.7, 1.3), (None, 0.4), (0.2, None)])),
    "maximum": _pair(torch.maximum),
    "minimum": _constant(torch.minimum),
    "amax": lambda r: _with(r.choice([torch.amax, torch.amin]), _axes(r), r.random() < 0.5),
    "sum": lambda r: _with(torch.sum, _axes(r), r.random() < 0.5),
    "avg_pool2d": lambda r: nn.AvgPool2d(*_window(r), r.random() < 0.3, r.random() < 0.5),
    "max_pool2d": lambda r: nn.MaxPool2d(*_window(r), r.randint(1, 2), ceil_mode=r.random() < 0.3),
    "pad": lambda r: _with(F.pad, [r.randint(0, 2) for _ in range(4)], value=r.choice([0, 0.6])),
    "cat": lambda r: (lambda axis: lambda x, y, at: torch.cat([x, y], axis))(r.randint(0, 3)),
    "moves": _of(lambda x: x[:, 1:, ::2].permute(3, 1, 0, 2).flip(0).repeat(1, 2, 1, 1).roll(1, 3)),
    "split": _of(lambda x: x.split([1, 3], 1)[1]),
    "nearest": _resize("nearest"),
    "bilinear": _resize("bilinear"),
    "bilinear, by corners": _resize("bilinear", align_corners=True),
    "where": _pair(lambda x, y: torch.where(x > y, x, y)),
    "masked_fill": lambda r: lambda x, y, at: x.masked_fill(at[0] > 1, -1.5),
    "index_select": lambda r: (lambda axis: lambda x, y, at: x.index_select(axis, at))(r.randint(1, 3)),
    "embedding": lambda r: (lambda rows: lambda x, y, at: F.embedding(at, rows))(torch.randn(4, 5)),
    "index": lambda r: lambda x, y, at: x[0][at, at.clamp(0, 3)],
    "gather": lambda r: lambda x, y, at: x[0, 0].gather(1, at.view(3, 1).expand(3, 2).long()),
    "index_put": lambda r: lambda x, y, at: x[0].index_put((at[:1],), y[0, :1]),
    "integers": lambda r: lambda x, y, at: (at * 3 - at + 1) * ((at > 1) & (at != 3)).int(),
}  # fmt: skip
#: Arm's passes make several operators of these.
COMPOUND: dict[str, Draw] = {
    "softmax": lambda r: nn.Softmax(r.randint(1, 3)),
    "layer_norm": lambda r: nn.LayerNorm(8),
    "group_norm": lambda r: nn.GroupNorm(2, 4),
    "mean": lambda r: _with(torch.mean, _axes(r)),
    "var": lambda r: _with(torch.var, _axes(r)),
    "adaptive_avg_pool2d": lambda r: nn.AdaptiveAvgPool2d(r.randint(1, 4)),
    "leaky_relu": lambda r: nn.LeakyReLU(r.uniform(0.01, 0.3)),
    "prelu": lambda r: nn.PReLU(4),
    "div": _pair(lambda x, y: x / (y.abs() + 1)),
    "rsqrt": _of(lambda x: (x.abs() + 0.1).rsqrt()),
    "pow": lambda r: _with(torch.pow, r.choice([2, 3])),
    "cumsum": lambda r: _with(torch.cumsum, r.randint(1, 3)),
    "sums in a row": _pair(lambda x, y: (x + y) - x + y),
    "residual": lambda r: (lambda layer: lambda x, y, at: F.conv2d(x, layer) + y)(torch.randn(4, 4, 1, 1)),
    "attention": _pair(lambda x, y: F.scaled_dot_product_attention(x, y, y)),
}  # fmt: skip


def lowered(draw: Draw, seed: int, bits: int) -> list[tuple[Mirror, Mirror]]:
    """Each delegate's source and TOSA graph."""
    torch.manual_seed(seed)
    chance = random.Random(seed)
    x, y = (torch.randn(IMAGE) * chance.uniform(0.3, 3) + chance.uniform(-1, 1) for _ in range(2))
    inputs = x, y, torch.tensor([3, 0, 2], dtype=torch.int32)
    if isinstance(made := draw(chance), nn.Module):
        model = lowering.Model(lambda m, x, y, at: m.layer(x), layer=made)
    else:
        model = lowering.Model(lambda m, x, y, at: made(x, y, at))
    return delegates_of(lowering.quantize(torch.export.export(model.eval(), inputs), bits=bits))


def delegates_of(program: torch.export.ExportedProgram) -> list[tuple[Mirror, Mirror]]:
    partitioner = TOSAPartitioner(TosaCompileSpec("TOSA-1.0+INT+int16"))
    modules = delegates_in(lowering.lower(program, partitioner=partitioner).exported_program())
    return [
        (
            mirror_of(own.original_module, "delegate"),
            read_tosa(bytes(own.processed_bytes), "forward"),
        )
        for own in modules
    ]
