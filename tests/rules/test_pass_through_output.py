import pytest
from lowering import (
    U85,
    assert_close,
    caught,
    lower,
    lower_and_run,
    mended,
    outputs,
    quantized,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


@pytest.mark.parametrize(
    "function",
    [
        lambda m, a, b: (a.clone(), m.fc(b)),
        lambda m, a, b: (a.t().t(), m.fc(b)),
        lambda m, a, b: a.permute(1, 0).permute(1, 0),
        lambda m, a, b: (a[:, :].contiguous().view(2, 4), m.fc(b) + a),
    ],
)
def test_pass_through_output(function):
    program = quantized(function, (2, 4), (2, 4), fc=nn.Linear(4, 4))
    with pytest.raises(RuntimeError, match="writers"):
        lower(program)
    caught("pass-through-output", lambda: lower(program))
    _, got = mended("pass-through-output", lambda: lower_and_run(program))
    assert_close(got, outputs(program))


def test_a_real_move_of_an_input_is_no_pass_through():
    program = quantized(
        lambda m, a, b: (a.t(), a.view(8), m.fc(b)), (2, 4), (2, 4), fc=nn.Linear(4, 4)
    )
    assert not graphlint.check(program, target=U85).errors


def test_the_harness():
    fires, quiet = (
        quantized(f, (2, 4), (2, 4))
        for f in (lambda m, a, b: (a.clone(), b.tanh()), lambda m, a, b: (a.t(), b.tanh()))
    )
    assert_rule("pass-through-output", fires=fires, quiet=quiet, target=U85)
