import pytest
import torch
from executorch.exir import to_edge
from lowering import (
    LENIENT,
    U55,
    U85,
    assert_close,
    calls,
    caught,
    lower,
    outputs,
    quantized,
    simulated,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


def joined(layer, activation, target=U85):
    def function(m, x):
        return torch.cat([m.activation(m.layer(x)), x], 1)

    return quantized(function, (1, 4, 8, 2), target=target, layer=layer, activation=activation)


def test_a_relu_whose_scale_is_shared_with_a_signed_tensor_stops_the_lowering():
    program = joined(nn.Conv2d(4, 4, 1), nn.ReLU())
    (stock,) = simulated(lower(program), program.example_inputs[0])
    assert stock[:, :4].min() < 0
    assert "torch.cat" in caught("lost-activation", lambda: lower(program)).source.code
    edge = to_edge(program, compile_config=LENIENT)
    fixed = graphlint.fix(edge).program.exported_program()
    assert_close(outputs(fixed, *program.example_inputs[0]), outputs(program))
    assert len(calls(fixed)) > len(calls(edge))


@pytest.mark.parametrize(
    ("layer", "activation", "target"),
    [(nn.Conv2d(4, 4, 1), nn.ReLU6(inplace=True), U55), (nn.Linear(2, 2), nn.ReLU(), U85)],
)
def test_the_fix_keeps_the_relu_on_the_npu(layer, activation, target):
    program = joined(layer, activation, target)
    quiet = joined(layer, nn.Hardtanh(0, 0.5), target)
    edge = lower(assert_rule("lost-activation", fires=program, quiet=quiet), target)
    assert not [node for node in calls(edge) if node.name.startswith("aten")]
    assert_close(simulated(edge, program.example_inputs[0]), outputs(program))
