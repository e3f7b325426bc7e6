import torch
from lowering import (
    export,
)
from programs import IMAGE

from graphlint.testing import assert_rule


def test_mixed_and_odd_dim_orders():
    last = torch.randn(IMAGE).to(memory_format=torch.channels_last)
    both_last = export(lambda m, a, b: a + b, last, last.clone())
    assert_rule("dim-order", fires=export(lambda m, a, b: a + b, last, IMAGE), quiet=both_last)
    assert_rule(
        "dim-order",
        fires=export(lambda m, a: a + 1, torch.randn(IMAGE).transpose(0, 2)),
        quiet=both_last,
    )
