import pytest
from costs import assert_cheaper, conv
from lowering import (
    U55,
    quantized,
)
from torch import nn

from graphlint.testing import assert_rule

CASES = {
    "chain": (U55, 1.2, lambda m, x: (y := m.c(x)) * (y * 0.7 + 0.2).sigmoid(), (1, 8, 16, 16), conv(8, 16, 1)),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fewer_cycles_and_the_same_bits(name):
    assert_cheaper("costly-rescale", *CASES[name])


def test_the_harness():
    target, _, function, shape, parts = CASES["chain"]
    fires = quantized(function, shape, target=target, **parts())
    quiet = quantized(lambda m, x: m.fc(x), (16, 16), fc=nn.Linear(16, 16))
    assert_rule("costly-rescale", fires=fires, quiet=quiet, target=target)
