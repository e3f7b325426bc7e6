import pytest
import torch
from costs import assert_cheaper, conv
from lowering import (
    U55,
    U85,
    quantized,
)
from torch import nn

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


CASES = {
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
