from lowering import U85, assert_close, lower, outputs, quantized, simulated
from torch import nn

import graphlint
from graphlint.testing import assert_rule


def test_the_harness():
    fires = quantized(lambda m, x: m.c(x), (1, 3, 16, 16), c=nn.Conv2d(3, 4, 3))
    quiet = quantized(lambda m, x: m.fc(x), (1, 3, 16, 16), fc=nn.Linear(16, 4))
    assert_rule("boundary-transpose", fires=fires, quiet=quiet, target=U85, fixes=False)


def test_the_unsafe_fix_takes_nhwc_and_gives_the_same_values():
    program = quantized(lambda m, x: m.c(x), (1, 3, 16, 16), c=nn.Conv2d(3, 4, 3))
    with graphlint.guard(fix=True, unsafe_fixes=True, select=["boundary-transpose"]):
        edge = lower(program)
    (x,) = program.example_inputs[0]
    (got,) = simulated(edge, [x.permute(0, 2, 3, 1).contiguous()])
    assert_close([got.permute(0, 3, 1, 2)], outputs(program))
