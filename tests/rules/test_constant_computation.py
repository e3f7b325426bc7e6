import pytest
import torch
from costs import assert_cheaper
from lowering import (
    U85,
    quantized,
)
from torch import nn

from graphlint.testing import assert_rule

CASES = {
    "embedding": (U85, 1.2, lambda m, x: x + m.table(torch.arange(40)), (1, 40, 32), lambda: {"table": nn.Embedding(64, 32)}),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fewer_cycles_and_the_same_bits(name):
    assert_cheaper("constant-computation", *CASES[name])


def test_the_harness():
    target, _, function, shape, parts = CASES["embedding"]
    fires = quantized(function, shape, target=target, **parts())
    quiet = quantized(lambda m, x: m.fc(x), (16, 16), fc=nn.Linear(16, 16))
    assert_rule("constant-computation", fires=fires, quiet=quiet, target=target)
