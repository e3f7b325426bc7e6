import pytest
import torch
from lowering import (
    export,
    outputs,
    quantize,
)
from torch import nn

from graphlint.testing import assert_rule


@pytest.mark.parametrize(
    "function", [lambda m, x: m.fc(x), lambda m, x: x.sigmoid(), lambda m, x: m.fc(x).relu() * x]
)
def test_uncalibrated(function, errors_in_file):
    program = export(function, torch.full((1, 4), 0.3), fc=nn.Linear(4, 4))
    broken = quantize(program, runs=[])
    assert (outputs(broken)[0] - outputs(program)[0]).abs().max() > 0.01
    assert errors_in_file(broken) == ["uncalibrated-quantization"]
    assert errors_in_file(quantize(program)) == []


def test_the_harness():
    program = export(lambda m, x: x.sigmoid() * x, (1, 4))
    assert_rule(
        "uncalibrated-quantization", fires=quantize(program, runs=[]), quiet=quantize(program)
    )
