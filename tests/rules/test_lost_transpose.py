import pytest
from lowering import (
    U85,
    assert_close,
    caught,
    live_on,
    lower,
    lower_and_run,
    mended,
    outputs,
    quantized,
)
from programs import stock_is_wrong
from torch import nn

import graphlint
from graphlint.testing import assert_rule

LOST = {
    "other sizes": (lambda m, x: 1 - m.c(x).sigmoid(), (1, 4, 8, 6)),
    "equal sizes": (lambda m, x: 1 - m.c(x).sigmoid(), (1, 4, 4, 4)),
    "another scalar": (lambda m, x: 2 - m.c(x).tanh(), (1, 4, 4, 4)),
    "before a linear": (lambda m, x: m.fc((1 - m.c(x).sigmoid()).flatten(1)), (1, 4, 4, 4)),
}


def with_a_scalar(name):
    function, shape = LOST[name]
    return quantized(function, shape, c=nn.Conv2d(4, 4, 1), fc=nn.Linear(64, 4))


@pytest.mark.every_release
@live_on((1, 5))
@pytest.mark.parametrize("name", LOST)
def test_lost_transpose(name):
    program = with_a_scalar(name)
    assert stock_is_wrong(program)
    assert "Permute" in caught("lost-transpose", lambda: lower(program)).introduced_by
    assert_close(mended("lost-transpose", lambda: lower_and_run(program))[1], outputs(program))


@pytest.mark.every_release
def test_axes_that_arrive_are_quiet():
    program = quantized(
        lambda m, x: m.c(m.c(x).sigmoid().transpose(2, 3)) - 1, (1, 4, 4, 4), c=nn.Conv2d(4, 4, 1)
    )
    assert not graphlint.check(program, target=U85, verify=True).errors


@pytest.mark.every_release
@live_on((1, 5))
def test_the_harness():
    quiet = quantized(lambda m, x: m.c(x).sigmoid(), (1, 4, 4, 4), c=nn.Conv2d(4, 4, 1))
    assert_rule("lost-transpose", fires=with_a_scalar("equal sizes"), quiet=quiet, target=U85)
