import pytest
import torch
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from lowering import caught, export, lower, quantized
from programs import (
    Harmless,
    Outputs,
)

import graphlint
from graphlint.testing import assert_rule


@pytest.mark.every_release
def test_a_crash_names_its_pass_node_and_line_and_keeps_the_cause():
    class Fragile(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            if op == ops.edge.aten.cos.default:
                raise ZeroDivisionError("no cosines")
            return super().call_operator(op, args, kwargs, meta)

    def function(m, x):
        y = x.sin()
        return y.cos()

    with pytest.raises(graphlint.LintError) as raised, graphlint.guard() as report:
        to_edge_transform_and_lower(
            export(function, (2,)), transform_passes=[Harmless(), Fragile()]
        )
    (finding,) = report.findings
    assert (finding.rule, finding.introduced_by) == ("lowering-crash", "Fragile")
    assert (finding.nodes, finding.source.code) == (["aten_cos_default"], "return y.cos()")
    assert isinstance(raised.value.__cause__.__cause__, ZeroDivisionError)


def test_the_harness():
    edge = to_edge(export(lambda m, x: x.sin(), (2,)))
    broken, kept = Outputs(lambda a: 1 / 0), Harmless()
    assert_rule(
        "lowering-crash",
        fires=lambda: edge.transform([broken]),
        quiet=lambda: edge.transform([kept]),
        fixes=False,
    )


def test_state_that_was_calibrated_with_gradients_gets_its_own_advice():
    def function(m, x):
        m.state.copy_(y := m.fc(x) + m.state)
        return y.tanh()

    program = quantized(function, (2, 4), fc=torch.nn.Linear(4, 4), state=torch.zeros(2, 4))
    finding = caught(
        "lowering-crash", lambda: lower(program).to_executorch(), select=["lowering-crash"]
    )
    assert "no_grad" in finding.notes["help"]
