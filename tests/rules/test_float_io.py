import torch
from lowering import (
    U85,
    assert_close,
    count,
    export,
    lower,
    lower_and_run,
    named,
    outputs,
    quantized,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


def test_unsafe_fixes_give_integer_channels_last_io_and_say_so():
    program = quantized(lambda m, x: m.c(x).relu(), (1, 3, 16, 16), c=nn.Conv2d(3, 4, 3))
    with graphlint.guard(fix=True) as report:
        assert count(lower(program), "quantize") == 2
    assert not any(finding.fixed for finding in named(report, "float-io"))

    (quantize_node,) = next(node for node in program.graph.nodes if node.name == "inputs_0").users
    image = quantize_node.target(program.example_inputs[0][0], *quantize_node.args[1:]).permute(
        0, 2, 3, 1
    )
    with graphlint.guard(fix=True, unsafe_fixes=True) as fixed:
        edge, (got,) = lower_and_run(program, inputs=(image.contiguous(),))
        edge.to_executorch()
    scale, zero_point = program.graph.output_node().args[0][0].args[1:3]
    assert_close([(got.permute(0, 3, 1, 2).float() - zero_point) * scale], outputs(program))
    assert f"{scale:.9g}" in named(fixed, "float-io")[0].notes["firmware"]
    assert "NHWC [1, 16, 16, 3]" in named(fixed, "boundary-transpose")[0].notes["firmware"]
    assert fixed.after.cycles < report.after.cycles


def test_the_harness():
    fires = quantized(lambda m, x: x.tanh(), (64, 64))
    quiet = export(lambda m, x: x.t(), torch.ones(64, 64, dtype=torch.int8))
    assert_rule("float-io", fires=fires, quiet=quiet, target=U85, unsafe_fixes=True)
