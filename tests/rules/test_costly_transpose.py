import pytest
import torch
from costs import assert_cheaper, conv
from lowering import (
    U55,
    U85,
    lower,
    quantized,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


def attention(m, x):
    q, k, v = m.qkv(x).reshape(2, 24, 3, 2, 16).permute(2, 0, 3, 1, 4).unbind(0)
    return ((q @ k.transpose(-2, -1)).softmax(-1) @ v).transpose(1, 2).reshape(2, 24, 32)


def shuffled(m, x):
    both = (
        torch.cat([m.c(x), m.c(x).tanh()], 1)
        .view(1, 2, 16, 12, 12)
        .transpose(1, 2)
        .reshape(1, 32, 12, 12)
    )
    kept, used = both.chunk(2, 1)
    return m.c(kept + m.c(used))


def shuffle_chain(m, x):
    x = m.first(x)
    for unit in m.units:
        kept, used = x.chunk(2, 1)
        x = torch.cat([kept, unit(used).relu()], 1)
        x = x.view(1, 2, 24, 8, 8).transpose(1, 2).reshape(1, 48, 8, 8)
    return m.last(x)


def shuffle_units():
    units = nn.ModuleList(nn.Conv2d(24, 24, 1) for _ in range(3))
    return {
        "first": nn.Sequential(nn.Conv2d(16, 48, 1), nn.ReLU()),
        "units": units,
        "last": nn.Conv2d(48, 16, 1),
    }


CASES = {
    "shuffle chain": (U85, 3, shuffle_chain, (1, 16, 8, 8), shuffle_units),
    "heads": (U85, 1.5, attention, (2, 24, 32), lambda: {"qkv": nn.Linear(32, 96)}),
    "shuffle": (U85, 1.1, shuffled, (1, 16, 12, 12), conv(16, 16, 1)),
    "pixel shuffle": (U85, 2, lambda m, x: nn.functional.pixel_shuffle(m.c(x), 3), (1, 16, 48, 48), conv(16, 27, 1)),
    "flatten": (U55, 1, lambda m, x: m.fc(m.c(x).flatten(1)), (1, 8, 12, 12), lambda: {"c": nn.Conv2d(8, 16, 1), "fc": nn.Linear(2304, 2)}),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fewer_cycles_and_the_same_bits(name):
    assert_cheaper("costly-transpose", *CASES[name])


def test_the_harness():
    target, _, function, shape, parts = CASES["flatten"]
    fires = quantized(function, shape, target=target, **parts())
    quiet = quantized(lambda m, x: m.fc(x), (16, 16), fc=nn.Linear(16, 16))
    assert_rule("costly-transpose", fires=fires, quiet=quiet, target=target)


def test_attention_runs_head_by_head_in_less_memory():
    def function(m, x):
        q, k, v = (layer(x).view(1, 64, 4, 32).transpose(1, 2) for layer in m.layers[:3])
        mixed = (q @ k.transpose(2, 3) * 0.2).softmax(-1) @ v
        return m.layers[3](mixed.transpose(1, 2).flatten(2))

    layers = nn.ModuleList(nn.Linear(128, 128) for _ in range(4))
    program = quantized(function, (1, 64, 128), layers=layers)
    with graphlint.guard(fix=True, ignore=["excess-sram"]) as report:
        lower(program).to_executorch()
    assert report.verdict == "agrees"
    assert report.after.sram < 0.8 * report.before.sram
    assert report.after.cycles < 0.5 * report.before.cycles
