import pytest
from costs import assert_cheaper, conv
from lowering import (
    U85,
    quantized,
)
from torch import nn

from graphlint.testing import assert_rule

CASES = {
    "dilated": (U85, 2.5, lambda m, x: m.c(x).relu().repeat(1, 1, 4, 1), (1, 16, 17, 19), conv(16, 16, 3, 1, 5, 5)),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fewer_cycles_and_the_same_bits(name):
    assert_cheaper("costly-dilated-conv", *CASES[name])


def test_the_harness():
    target, _, function, shape, parts = CASES["dilated"]
    fires = quantized(function, shape, target=target, **parts())
    quiet = quantized(lambda m, x: m.fc(x), (16, 16), fc=nn.Linear(16, 16))
    assert_rule("costly-dilated-conv", fires=fires, quiet=quiet, target=target)
