import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from lowering import (
    caught,
    export,
    live_on,
    lower,
    quantized,
)
from programs import (
    Harmless,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


@pytest.mark.every_release
@live_on((1, 5))
def test_verify_finds_the_lost_transpose_without_its_rule():
    def function(m, x):
        gate = m.c(x).sigmoid()
        rest = 1 - gate
        return rest.relu() * x

    program = quantized(function, (1, 4, 4, 4), c=nn.Conv2d(4, 4, 1))
    finding = caught(
        "result-mismatch", lambda: lower(program), verify=True, ignore=["lost-transpose"]
    )
    # A tensor in another layout is the same tensor, until it meets one that is not.
    assert finding.operator == "mul"
    assert finding.source.file == __file__
    assert "Permute" in finding.introduced_by


def test_verify_carries_state_over_several_calls():
    def function(m, x):
        m.h.copy_(m.fc(x) + m.h * 0.5)
        return m.h.tanh()

    with torch.no_grad():
        program = quantized(function, (1, 4), fc=nn.Linear(4, 4), h=torch.zeros(1, 4))
    with graphlint.guard(verify=True, fix=True) as report:
        lower(program).to_executorch()
    assert report.verdict == "agrees"


@pytest.mark.every_release
def test_a_pass_that_computes_something_else_is_found_by_verify():
    class Confused(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            op = ops.edge.aten.cos.default if op == ops.edge.aten.sin.default else op
            return super().call_operator(op, args, kwargs, meta)

    program = export(lambda m, x: m.fc(x).sin() + 1, (2, 4), fc=nn.Linear(4, 4))
    finding = caught(
        "result-mismatch", lambda: to_edge(program).transform([Harmless(), Confused()]), verify=True
    )
    assert finding.introduced_by == "Confused"


def test_the_harness():
    class Doubling(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            result = super().call_operator(op, args, kwargs, meta)
            return super().call_operator(ops.edge.aten.add.Tensor, (result, result), {}, meta)

    def transformed(step):
        return lambda: to_edge(export(lambda m, x: x.sin(), (2, 3))).transform([step])

    assert_rule(
        "result-mismatch", fires=transformed(Doubling()), quiet=transformed(Harmless()), verify=True
    )
