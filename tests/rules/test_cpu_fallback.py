import pytest
from lowering import (
    U55,
    U85,
    delegates,
    lower,
    named,
    quantized,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


@pytest.mark.every_release
def test_cpu_fallback_gives_the_partitioners_reason():
    def function(m, x):
        big = nn.functional.interpolate(m.c(x), scale_factor=3.0, mode="bilinear")
        return m.c(big)

    program = quantized(function, (1, 3, 4, 4), target=U55, c=nn.Conv2d(3, 3, 1))
    with graphlint.guard() as report:
        edge = lower(program, U55)
    (finding,) = named(report, "cpu-fallback")
    assert delegates(edge) == 2
    assert finding.source.code.startswith("big = ")
    assert "U55" in finding.notes["reason"]
    assert "reads 192 bytes" in finding.notes["traffic"]


def test_the_harness():
    fires, quiet = (
        quantized(f, (2, 4)) for f in (lambda m, x: x.tanh().sort()[0], lambda m, x: x.tanh())
    )
    assert_rule("cpu-fallback", fires=fires, quiet=quiet, target=U85)
