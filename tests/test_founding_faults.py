"""Output slots, mutation specs and partition cycles, in the real pipeline."""

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import to_edge
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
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
from torch import nn

import graphlint
from graphlint.formats.tosa import read_tosa

pytestmark = pytest.mark.every_release


def lower_in_float(program):
    return lower(program, partitioner=TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP")))


@live_on((1, 1), (1, 2))
def test_collapsed_slots_are_blamed_on_the_merging_pass():
    program = export(lambda m, x: (x.relu(), x.relu(), x + x), (1, 2, 4, 4))
    stock = read_tosa(
        bytes(
            lower_in_float(program).exported_program().graph_module.lowered_module_0.processed_bytes
        )
    )
    assert len(set(stock.outputs)) == 2

    finding = caught("duplicate-output-slot", lambda: lower_in_float(program))
    assert (finding.stage, finding.introduced_by) == ("tosa", "FuseDuplicateUsersPass")
    assert "return" in finding.notes["after"]

    edge = mended("duplicate-output-slot", lambda: lower_in_float(program))
    assert_close(run_lowered(edge, program.example_inputs[0]), outputs(program), steps=0)


class Recording(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        return PreprocessResult(processed_bytes=b"recorded")


class Tagging(Partitioner):
    """Tags the nodes that `choose` names a partition for."""

    def __init__(self, choose):
        super().__init__()
        self.choose = choose

    def partition(self, exported_program):
        tags = {}
        for node in exported_program.graph.nodes:
            if node.op != "output" and (tag := self.choose(node)):
                node.meta["delegation_tag"] = tag
                tags[tag] = DelegationSpec("Recording", [])
        return PartitionResult(exported_program, tags)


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


def test_partitions_that_need_each_other_in_a_partition_result():
    edge = to_edge(export(lambda m, x: x.sin().cos().sin().cos(), (2,))).exported_program()
    result = Tagging(lambda node: node.op == "call_function" and node.name[:8]).partition(edge)
    assert named(graphlint.check(result), "partition-cycle")
    fixed = graphlint.fix(result).program
    assert not graphlint.check(fixed).findings
    assert (len(result.partition_tags), len(fixed.partition_tags)) == (2, 4)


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
