import pytest
from costs import assert_cheaper
from lowering import (
    U55,
    quantized,
)
from torch import nn

from graphlint.testing import assert_rule

CASES = {
    "upsampling": (U55, 2, lambda m, x: m.c(x), (1, 16, 12, 12), lambda: {"c": nn.ConvTranspose2d(16, 16, 4, 2, 1)}),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fewer_cycles_and_the_same_bits(name):
    assert_cheaper("costly-transposed-conv", *CASES[name])


def test_the_harness():
    target, _, function, shape, parts = CASES["upsampling"]
    fires = quantized(function, shape, target=target, **parts())
    quiet = quantized(lambda m, x: m.fc(x), (16, 16), fc=nn.Linear(16, 16))
    assert_rule("costly-transposed-conv", fires=fires, quiet=quiet, target=target)
