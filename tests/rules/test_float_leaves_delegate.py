from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from lowering import (
    U85,
    assert_close,
    lower,
    outputs,
    quantized,
    run_lowered,
    tosa_capture,
)
from programs import (
    without_rounding,
)

from graphlint.testing import assert_rule


class AllBut(EthosUPartitioner):
    """Leaves one operator on the CPU, and delegates the views around it."""

    def partition(self, exported_program):
        result = super().partition(exported_program)
        nodes = list(exported_program.graph.nodes)
        view = next(node for node in nodes if "permute" in node.name)
        if not all("quantize" in user.name for user in view.users):
            for node in nodes[nodes.index(view) + 1 :]:
                node.meta.pop("delegation_tag", None)
            view.meta["delegation_tag"] = view.args[0].meta["delegation_tag"] = next(
                iter(result.partition_tags)
            )
        return result


def test_a_view_that_leaves_in_float_gets_its_scale_back():
    def build():
        return quantized(lambda m, x: x.tanh().permute(1, 0).sigmoid(), (2, 4))

    def lowering(program):
        return lambda: lower(program, partitioner=AllBut(EthosUCompileSpec(U85)))

    program = without_rounding(build(), "permute")
    with tosa_capture() as sources:
        edge = assert_rule(
            "float-leaves-delegate", fires=lowering(program), quiet=lowering(build())
        )
    assert_close(run_lowered(edge, program.example_inputs[0], sources), outputs(program))
