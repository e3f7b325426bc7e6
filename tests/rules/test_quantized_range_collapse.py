import pytest
import torch
from lowering import (
    outputs,
    quantized,
)
from programs import off_by
from torch import nn

import graphlint
from graphlint.testing import assert_rule


@pytest.mark.parametrize(
    "function",
    [
        lambda m, a, b: torch.cat([a * 640, b.sigmoid()], 1),
        lambda m, a, b: torch.stack([a * 640, b.softmax(-1)]),
        lambda m, a, b: torch.hstack([a * 640, b.sigmoid()]),
        lambda m, a, b: torch.concat([(a * 900).t(), b.tanh().t()]),
    ],
)
def test_range_collapse(function, errors_in_file):
    program = quantized(function, (1, 4), (1, 4))
    assert off_by(function, program) > 0.3
    assert errors_in_file(program) == ["quantized-range-collapse"]


@pytest.mark.parametrize(
    "function",
    [
        lambda m, a, b: (a * 640, b.sigmoid()),
        lambda m, a, b: torch.cat([a, b.sigmoid()], 1),
        lambda m, a, b: torch.cat([a, b * 0], 1),
    ],
)
def test_separate_outputs_or_one_range_keep_the_scores(function):
    program = quantized(function, (1, 4), (1, 4))
    assert off_by(function, program) < 0.02
    assert not graphlint.check(program).findings


def test_logits_beside_pixels(errors_in_file):
    program = quantized(
        lambda m, a, b: torch.cat([a * 6400, m.fc(b)], 1), (1, 4), (1, 4), fc=nn.Linear(4, 4)
    )
    assert not outputs(program)[0][0, 4:].any()
    assert errors_in_file(program) == ["quantized-range-collapse"]


def test_the_harness():
    fires, quiet = (
        quantized(lambda m, x, gain=gain: torch.cat([x * gain, x.sigmoid()]), (1, 4))
        for gain in (640, 2)
    )
    assert_rule("quantized-range-collapse", fires=fires, quiet=quiet, fixes=False)


def test_int16_brings_the_scores_back():
    def function(m, a, b):
        return torch.cat([a * 640, b.sigmoid()], 1)

    with graphlint.guard(fix=True, unsafe_fixes=True) as report:
        program = quantized(function, (1, 4), (1, 4))
    assert [finding.fixed for finding in report.findings] == [True]
    assert off_by(function, program) < 0.03
