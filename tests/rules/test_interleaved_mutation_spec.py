import pytest
import torch
from lowering import (
    caught,
    export,
    live_on,
    lower,
    mended,
)
from programs import (
    Tagging,
)
from torch import nn

from graphlint.testing import assert_rule


@pytest.mark.every_release
@live_on((1, 1), (1, 2))
def test_a_partition_that_takes_its_buffer_along():
    def step(m, x):
        y = m.fc(x).relu()
        m.state.add_(y * 2)
        return y

    def lowering():
        program = export(step, (1, 4), fc=nn.Linear(4, 4), state=torch.zeros(1, 4))
        return lower(program, partitioner=Tagging(lambda node: node.name != "inputs_0" and "all"))

    with pytest.raises(Exception, match=r"[Mm]utat"):
        lowering()
    assert caught("interleaved-mutation-spec", lowering).source.code == "m.state.add_(y * 2)"

    edge = mended("interleaved-mutation-spec", lowering)
    inner = edge.exported_program().graph_module.lowered_module_0.original_module
    assert [spec.kind.name for spec in inner.graph_signature.output_specs] == [
        "BUFFER_MUTATION",
        "USER_OUTPUT",
    ]
    assert "relu" in inner.graph.output_node().args[0][1].name
    assert edge.exported_program().graph.output_node().args[0][0].args[1] == 0


def test_the_harness():
    def build():
        return export(lambda m, x: m.h.add_(x) * 2, (2,), h=torch.zeros(2)).run_decompositions()

    program = build()
    output = program.graph.output_node()
    output.args = (output.args[0][::-1],)
    program.graph_signature.output_specs.reverse()
    program.graph_module.recompile()
    fixed = assert_rule("interleaved-mutation-spec", fires=program, quiet=build()).module()
    assert [fixed(torch.ones(2))[0].item() for _ in range(2)] == [2, 4]
