import pytest
import torch
from lowering import (
    U85,
    Model,
    delegates,
    export,
    live_on,
    lower,
    named,
    quantize,
    quantized,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


@pytest.mark.every_release
def test_nothing_delegated_says_why():
    model, inputs = Model(lambda m, x: m.fc(x), fc=nn.Linear(4, 4)), (torch.randn(2, 4),)
    (finding,) = graphlint.check(torch.export.export(model, inputs), target=U85).errors
    assert "float model" in finding.message
    assert "prepare_pt2e" in finding.notes["help"]


@live_on((1, 5), (1, 6))
def test_nothing_delegated_with_a_dynamic_batch():
    module = quantized(lambda m, x: m.fc(x), (2, 4), fc=nn.Linear(4, 4)).module(check_guards=False)
    program = torch.export.export(
        module, (torch.randn(2, 4),), dynamic_shapes=[{0: torch.export.Dim("n", max=8)}]
    )
    with graphlint.guard() as report:
        assert delegates(lower(program)) == 0
    assert "dynamic shapes" in named(report, "nothing-delegated")[0].message


def test_the_harness():
    program = export(lambda m, x: x.tanh(), (2, 4))
    assert_rule("nothing-delegated", fires=program, quiet=quantize(program), target=U85)
