import pytest
import torch
from lowering import (
    assert_close,
    caught,
    delegates,
    lower,
    lower_and_run,
    mended,
    outputs,
    quantized,
)

from graphlint.testing import assert_rule


def choose(m, x):
    a = torch.stack(x.unbind(2), 1)
    b = a.tanh()
    c = torch.where(b > a, b, a)
    return c.softmax(-1), 1 - c


@pytest.mark.parametrize(
    ("rule", "function"),
    [
        ("select-of-table", choose),
        ("select-of-table", lambda m, x: torch.where(x > 0.5, x.sigmoid().relu(), x + 1)),
    ],
)
def test_diagnosed_crashes(rule, function):
    program = quantized(function, (1, 4, 4, 4))
    with pytest.raises(Exception, match="pass"):
        lower(program)
    caught(rule, lambda: lower(program))
    edge, got = mended(rule, lambda: lower_and_run(program))
    assert delegates(edge) == 1
    assert_close(got, outputs(program), steps=6)
    quiet = quantized(
        lambda m, x: torch.where(x > 0, x.tanh(), x.sigmoid()).cumsum(1), (1, 4, 4, 4)
    )
    assert_rule(rule, fires=program, quiet=quiet)
