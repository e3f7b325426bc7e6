import pytest
import torch
from lowering import (
    assert_close,
    caught,
    delegates,
    lower,
    lower_and_run,
    outputs,
    quantized,
)

from graphlint.testing import assert_rule


def test_the_crash_is_named_and_repaired():
    program = quantized(lambda m, x: (x[0] > 0).cumsum(1, dtype=torch.float32) * x, (1, 4, 4, 4))
    with pytest.raises(Exception, match="pass"):
        lower(program)
    caught("bool-cumsum", lambda: lower(program))
    quiet = quantized(lambda m, x: x.cumsum(1), (1, 4, 4, 4))
    edge, got = lower_and_run(assert_rule("bool-cumsum", fires=program, quiet=quiet))
    assert delegates(edge) == 1
    assert_close(got, outputs(program), steps=6)
