import pytest
import torch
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

import graphlint
from graphlint.testing import assert_rule


@pytest.mark.every_release
@live_on((1, 5), (1, 6))
@pytest.mark.parametrize(
    "function",
    [
        lambda m, a, b: torch.ones_like(a) + b,
        lambda m, a, b: b * torch.full_like(a.relu(), 0.5),
        lambda m, a, b: (torch.zeros_like(a) - b, a.sort()[0]),
    ],
)
def test_unused_delegate_input(function):
    program = quantized(function, (1, 4), (1, 4))
    assert stock_is_wrong(program)
    caught("unused-delegate-input", lambda: lower(program))
    edge, got = mended("unused-delegate-input", lambda: lower_and_run(program))
    assert not graphlint.check(edge).errors
    assert_close(got, outputs(program))


def test_a_shape_reader_is_fixed_in_the_file_and_harmless_if_the_values_are_read_too():
    quiet = quantized(lambda m, a, b: torch.ones_like(a) + b + a, (1, 4), (1, 4))
    fires = quantized(lambda m, a, b: torch.ones_like(a) + b, (1, 4), (1, 4))
    assert_close(
        lower_and_run(assert_rule("unused-delegate-input", fires=fires, quiet=quiet))[1],
        outputs(fires),
    )
    assert not graphlint.check(quiet, target=U85).errors
