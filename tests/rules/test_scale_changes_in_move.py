import pytest
import torch
from lowering import (
    U85,
    assert_close,
    calls,
    caught,
    delegates,
    lower,
    lower_and_run,
    outputs,
    quantized,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


def test_a_scale_that_changes_in_a_move():
    def build():
        return quantized(
            lambda m, x: m.c(x).permute(0, 1, 3, 2).sigmoid(), (1, 3, 4, 4), c=nn.Conv2d(3, 3, 1)
        )

    program = build()
    (quantize_node,) = next(node for node in calls(program) if "permute" in node.name).users
    for node in (quantize_node, *quantize_node.users):
        node.update_arg(1, node.args[1] * 2)
    program.graph_module.recompile()
    with pytest.raises(AssertionError):
        assert_close(lower_and_run(program)[1], outputs(program))
    caught("scale-changes-in-move", lambda: lower(program))
    fixed = assert_rule("scale-changes-in-move", fires=program, quiet=build())
    assert_close(lower_and_run(fixed)[1], outputs(program))


@pytest.mark.every_release
def test_a_move_with_a_scale_of_its_own_is_an_error_only_where_stock_goes_wrong():
    def function(m, x):
        y = m.c(x).sigmoid() * x
        return y.narrow(2, 0, 1).tanh() * y.narrow(2, 2, 2)

    program = quantized(function, (1, 4, 4, 8), c=nn.Conv2d(4, 4, 1))
    _, stock = lower_and_run(program)
    assert not graphlint.check(program, target=U85).errors or not all(
        map(torch.allclose, stock, outputs(program))
    )
    with graphlint.guard(fix=True):
        edge, got = lower_and_run(program)
    assert delegates(edge) == 1
    assert_close(got, outputs(program))
