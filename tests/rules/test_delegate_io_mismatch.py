import pytest
from lowering import (
    U55,
    U85,
    assert_close,
    caught,
    live_on,
    lower,
    lower_and_run,
    mended,
    named,
    outputs,
    quantized,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


@live_on((1, 5), (1, 6))
@pytest.mark.every_release
def test_the_blob_of_a_dropped_input_disagrees_with_its_call():
    program = quantized(lambda m, a, b: a * b, (1, 4), (1, 4))
    edge = lower(program)
    call = next(node for node in edge.exported_program().graph.nodes if "delegate" in node.name)
    assert not graphlint.check(edge).errors
    call.args = (*call.args, call.args[1])
    (finding,) = named(graphlint.check(edge), "delegate-io-mismatch")
    assert "3 inputs" in finding.message


@pytest.mark.every_release
@pytest.mark.parametrize("target", [U55, U85])
def test_a_reshape_at_the_border_is_no_mismatch(target):
    def function(m, a, b):
        y, z = a.reshape(4, 2, 3).sigmoid(), b.tanh()
        return y, y.reshape(3, 4, 2).tanh(), z, z.reshape(4, 3, 2)

    program = quantized(function, (2, 3, 4), (2, 3, 4), target=target)
    assert not graphlint.check(lower(program, target).to_executorch()).errors


def test_an_output_that_vela_merges_away():
    def function(m, x):
        y = m.fc(x).permute(3, 1, 0, 2)
        z = y.permute(0, 3, 2, 1)
        return y, z @ z.transpose(2, 3)

    program = quantized(function, (1, 12, 8, 8), target=U55, fc=nn.Linear(8, 6))
    assert named(graphlint.check(lower(program, U55).to_executorch()), "delegate-io-mismatch")
    assert caught("delegate-io-mismatch", lambda: lower(program, U55)).stage == "tosa"
    edge, got = mended("delegate-io-mismatch", lambda: lower_and_run(program, U55))
    assert not graphlint.check(edge).errors
    assert_close(got, outputs(program))


def test_the_harness():
    def function(m, x, both):
        y = m.fc(x).permute(3, 1, 0, 2)
        z = y.permute(0, 3, 2, 1)
        return (y, z @ z.transpose(2, 3))[not both :]

    fires, quiet = (
        quantized(lambda m, x, both=both: function(m, x, both), (1, 12, 8, 8), fc=nn.Linear(8, 6))
        for both in (True, False)
    )
    assert_rule("delegate-io-mismatch", fires=fires, quiet=quiet, target=U55)
