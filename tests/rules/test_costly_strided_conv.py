import pytest
from costs import assert_cheaper, conv
from lowering import (
    U85,
    quantized,
)
from torch import nn

from graphlint.testing import assert_rule

CASES = {
    "patches": (U85, 1.5, lambda m, x: m.c(x), (1, 3, 64, 64), conv(3, 256, 8, 8)),
    "padded stem": (U85, 1.1, lambda m, x: m.c(x).repeat(1, 32, 1, 1), (1, 3, 50, 46), conv(3, 8, 7, 4, 3)),
    "gaps": (U85, 1.1, lambda m, x: m.c(x), (1, 4, 41, 41), conv(4, 512, (2, 3), (5, 4))),
    "waveform": (U85, 5, lambda m, x: m.c(x), (1, 1, 800), lambda: {"c": nn.Conv1d(1, 32, 10, 5)}),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fewer_cycles_and_the_same_bits(name):
    assert_cheaper("costly-strided-conv", *CASES[name])


def test_the_harness():
    target, _, function, shape, parts = CASES["patches"]
    fires = quantized(function, shape, target=target, **parts())
    quiet = quantized(lambda m, x: m.fc(x), (16, 16), fc=nn.Linear(16, 16))
    assert_rule("costly-strided-conv", fires=fires, quiet=quiet, target=target)
