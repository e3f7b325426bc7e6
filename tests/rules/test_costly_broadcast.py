import pytest
from costs import assert_cheaper
from lowering import (
    U55,
    quantized,
)
from torch import nn

from graphlint.testing import assert_rule


def normalized(m, x):
    return m.norm(m.c(x).permute(0, 2, 3, 1))


CASES = {
    "layer norm": (U55, 1.3, normalized, (1, 8, 24, 24), lambda: {"c": nn.Conv2d(8, 40, 1), "norm": nn.LayerNorm(40)}),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fewer_cycles_and_the_same_bits(name):
    assert_cheaper("costly-broadcast", *CASES[name])


def test_the_harness():
    target, _, function, shape, parts = CASES["layer norm"]
    fires = quantized(function, shape, target=target, **parts())
    quiet = quantized(lambda m, x: m.fc(x), (16, 16), fc=nn.Linear(16, 16))
    assert_rule("costly-broadcast", fires=fires, quiet=quiet, target=target)
