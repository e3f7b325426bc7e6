from functools import partial

import torch
from lowering import U55, U85, lower, named, quantized, simulated
from torch import nn

import graphlint
from graphlint.testing import assert_rule


def resized(shape, target=U85):
    def function(m, x):
        return nn.functional.interpolate(m.c(x), scale_factor=1.5, mode="bilinear")

    return quantized(function, shape, target=target, c=nn.Conv2d(4, 4, 1))


def test_the_fix_gives_torchs_image():
    program, errors = resized((1, 4, 8, 7)), []
    inputs = program.example_inputs[0]
    wanted = program.module()(*inputs)
    for fix in (False, True):
        told = {
            "select": ["resize-factor-ignored"],
            "severity": {"resize-factor-ignored": "warning"},
        }
        with graphlint.guard(fix=fix, unsafe_fixes=fix, **told) as report:
            got = simulated(lower(program, U85), inputs)[0]
        assert [f.fixed for f in named(report, "resize-factor-ignored")] == [fix]
        errors.append(torch.dist(got, wanted) / wanted.norm())
    assert errors[0] > 0.1 > 0.03 > errors[1]


def test_a_resize_that_stays_on_the_cpu_is_right():
    with graphlint.guard() as report:
        lower(resized((1, 4, 8, 7), U55), U55)
    assert not named(report, "resize-factor-ignored")


def test_the_harness():
    fires, quiet = (partial(lower, resized((1, 4, 8, width)), U85) for width in (7, 6))
    assert_rule("resize-factor-ignored", fires=fires, quiet=quiet, unsafe_fixes=True, fixes=False)
