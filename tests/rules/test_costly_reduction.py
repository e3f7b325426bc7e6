import pytest
from costs import assert_cheaper, conv
from lowering import (
    U55,
    U85,
    quantized,
)
from torch import nn

from graphlint.testing import assert_rule

CASES = {
    "excitation": (U85, 1.3, lambda m, x: (y := m.c(x)) * y.mean((2, 3), True), (1, 8, 72, 72), conv(8, 16, 1)),
    "softmax": (U85, 2, lambda m, x: x.softmax(-1) * x, (2, 3, 37, 37), dict),
    "softmax on U55": (U55, 1.2, lambda m, x: x.softmax(-1), (1, 3, 37, 37), dict),
    "mean": (U85, 2, lambda m, x: m.c(x).mean((2, 3)), (1, 16, 5, 5), conv(16, 256, 1)),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fewer_cycles_and_the_same_bits(name):
    assert_cheaper("costly-reduction", *CASES[name])


def test_the_harness():
    target, _, function, shape, parts = CASES["excitation"]
    fires = quantized(function, shape, target=target, **parts())
    quiet = quantized(lambda m, x: m.fc(x), (16, 16), fc=nn.Linear(16, 16))
    assert_rule("costly-reduction", fires=fires, quiet=quiet, target=target)
