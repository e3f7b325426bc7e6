import pytest
from costs import assert_cheaper, conv
from lowering import (
    U85,
    quantized,
)
from torch import nn

from graphlint.testing import assert_rule

CASES = {
    "multiplier": (U85, 2, lambda m, x: m.c(x), (1, 16, 16, 16), conv(16, 32, 3, groups=16)),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fewer_cycles_and_the_same_bits(name):
    assert_cheaper("costly-depth-multiplier", *CASES[name])


def test_the_harness():
    target, _, function, shape, parts = CASES["multiplier"]
    fires = quantized(function, shape, target=target, **parts())
    quiet = quantized(lambda m, x: m.fc(x), (16, 16), fc=nn.Linear(16, 16))
    assert_rule("costly-depth-multiplier", fires=fires, quiet=quiet, target=target)
