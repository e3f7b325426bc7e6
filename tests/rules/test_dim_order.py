import pytest
import torch
from executorch.exir import to_edge
from lowering import (
    export,
    on_runtime,
)
from programs import IMAGE

import graphlint
from graphlint.testing import assert_rule


def test_mixed_and_odd_dim_orders():
    last = torch.randn(IMAGE).to(memory_format=torch.channels_last)
    both_last = export(lambda m, a, b: a + b, last, last.clone())
    assert_rule(
        "dim-order", fires=export(lambda m, a, b: a + b, last, IMAGE), quiet=both_last, fixes=False
    )
    assert_rule(
        "dim-order",
        fires=export(lambda m, a: a + 1, torch.randn(IMAGE).transpose(0, 2)),
        quiet=both_last,
        fixes=False,
    )


KERNELS = [
    torch.atan2,
    lambda a, b: torch.cat([a, b]),
    lambda a, b: b.softmax(1),
    lambda a, b: b.mean(1, True),
    lambda a, b: b.sum(1, True),
]


@pytest.mark.parametrize("function", KERNELS)
@pytest.mark.parametrize("mixed", [True, False])
def test_it_is_an_error_exactly_where_the_runtime_refuses(function, mixed):
    last = torch.randn(IMAGE).to(memory_format=torch.channels_last)
    inputs = last, last.contiguous() if mixed else last.clone()
    manager = to_edge(export(lambda m, a, b: function(a, b), *inputs)).to_executorch()
    try:
        runs = bool(on_runtime(manager, [inputs]))
    except RuntimeError:
        runs = False
    assert runs == (not graphlint.check(manager).errors)
