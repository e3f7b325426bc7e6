import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.exir import to_edge
from lowering import (
    LENIENT,
    U85,
    assert_close,
    calls,
    caught,
    count,
    delegates,
    export,
    live_on,
    lower,
    lower_and_run,
    mended,
    named,
    outputs,
    quantize,
    quantized,
    run_lowered,
    tosa_capture,
)
from programs import (
    Tagging,
)

import graphlint
from graphlint.testing import assert_rule


def merged_dequantize():
    def function(m, x):
        a = x.sigmoid()
        t = a.tanh()
        return a + t.sigmoid(), t

    program = quantized(function, (1, 8))
    first = {}
    for node in calls(program):
        if (
            "dequantize" in str(node.target)
            and (kept := first.setdefault(node.args, node)) is not node
        ):
            node.replace_all_uses_with(kept)
            program.graph_signature.replace_all_uses(node.name, kept.name)
            program.graph.erase_node(node)
    program.graph_module.recompile()
    return program


@pytest.mark.every_release
@live_on((1, 5), (1, 6))
def test_the_merged_dequantize_cycle_lowers_as_one_delegate():
    program = merged_dequantize()
    with pytest.raises(AssertionError, match="dependency cycles"):
        lower(program)
    finding = caught("partition-cycle", lambda: lower(program))
    assert "(CPU)" in finding.notes["path"]
    assert finding.source.file == __file__

    edge, got = mended("partition-cycle", lambda: lower_and_run(program))
    assert delegates(edge) == 1
    assert count(edge, "sigmoid", "tanh", "add") == 0
    assert_close(got, outputs(program))


@pytest.mark.every_release
@live_on((1, 5), (1, 6))
def test_the_pass_and_the_wrapper_mend_it_without_patching():
    program = merged_dequantize()
    wrapper = graphlint.LintPartitioner(EthosUPartitioner(EthosUCompileSpec(U85)), fix=True)
    with pytest.raises(graphlint.LintError, match="LintPass"):
        lower(program, partitioner=wrapper)
    wrapper = graphlint.LintPartitioner(EthosUPartitioner(EthosUCompileSpec(U85)), fix=True)
    with tosa_capture() as sources:
        edge = lower(program, partitioner=wrapper, transform_passes=[graphlint.LintPass(fix=True)])
    assert_close(run_lowered(edge, program.example_inputs[0], sources), outputs(program))


@pytest.mark.every_release
@live_on((1, 1))
def test_a_mobilevit_block_lowers():
    from timm.models.mobilevit import MobileVitBlock

    block = MobileVitBlock(16, transformer_dim=16, transformer_depth=1, num_heads=2, patch_size=2)
    block.transformer[0].attn.fused_attn = False
    program = quantize(export(lambda m, x: m.block(x), (1, 16, 8, 8), block=block))
    with pytest.raises(AssertionError, match="dependency cycles"):
        lower(program)
    caught("partition-cycle", lambda: lower(program))
    _, got = mended("partition-cycle", lambda: lower_and_run(program))
    assert_close(got, outputs(program), steps=12)


def crossed(m, p, q):
    a, c = p.sin(), q.sin()
    return a * c.cos(), c * a.cos()


CYCLES = {
    "around": (lambda m, p, q: (a := p.sin()) * a.cos() * q, 2),
    "crossed": (crossed, 2),
    "twice": (lambda m, p, q: (b := (a := p.sin()) * a.cos()) * b.cos() * q.sin(), 3),
}


@pytest.mark.every_release
@pytest.mark.parametrize("name", CYCLES)
def test_any_partitioner_gets_the_fewest_pieces(name):
    function, pieces = CYCLES[name]
    program = export(function, (2,), (2,))
    all_but_cosines = Tagging(
        lambda node: node.op == "call_function" and "cos" not in node.name and "p"
    )

    def lowering():
        return to_edge(program, compile_config=LENIENT).to_backend(all_but_cosines)

    caught("partition-cycle", lowering)
    edge = mended("partition-cycle", lowering)
    assert (delegates(edge), count(edge, "sin", "mul")) == (pieces, 0)
    wrapper = graphlint.LintPartitioner(all_but_cosines, fix=True)
    assert delegates(lower(program, partitioner=wrapper)) == pieces
    assert_close(
        outputs(edge.exported_program(), *program.example_inputs[0]), outputs(program), steps=0
    )


@pytest.mark.every_release
def test_partitions_that_need_each_other_in_a_partition_result():
    edge = to_edge(export(lambda m, x: x.sin().cos().sin().cos(), (2,))).exported_program()
    result = Tagging(lambda node: node.op == "call_function" and node.name[:8]).partition(edge)
    assert named(graphlint.check(result), "partition-cycle")
    fixed = graphlint.fix(result).program
    assert not graphlint.check(fixed).findings
    assert (len(result.partition_tags), len(fixed.partition_tags)) == (2, 4)


@pytest.mark.every_release
def test_cuts_fall_on_integer_tensors():
    program = quantized(lambda m, x: (a := x.sigmoid()) + a.tanh(), (1, 8))

    def choose(node):
        near_tanh = any(
            "tanh" in other.name for other in (node, *node.users, *node.all_input_nodes)
        )
        at_the_border = "inputs" in str(node.args[:1]) or any(
            user.op == "output" for user in node.users
        )
        return node.op == "call_function" and not near_tanh and not at_the_border and "p"

    edge = mended("partition-cycle", lambda: lower(program, partitioner=Tagging(choose)))
    passed = [arg for node in calls(edge) if "delegate" in node.name for arg in node.args[1:]]
    assert delegates(edge) == 2
    assert {arg.meta["val"].dtype for arg in passed} == {torch.int8}


def test_the_harness():
    edge = to_edge(export(CYCLES["around"][0], (2,), (2,)))

    def lowering(left_out):
        tagging = Tagging(lambda n: n.op == "call_function" and left_out not in n.name and "p")
        return lambda: edge.to_backend(tagging)

    assert (
        delegates(assert_rule("partition-cycle", fires=lowering("cos"), quiet=lowering("mul"))) == 2
    )
