"""Steps that crash or go wrong in stock, repaired by guesses. The eager float model is the judge."""

import random

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from lowering import U55, U85, export, lower, named, on_runtime, outputs, quantize
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

import graphlint
from graphlint.commands import tasks
from graphlint.forms import workarounds
from graphlint.forms.norms import without_norm
from graphlint.settings import Settings
from graphlint.toolchain.fx.reader import mirror_of
from graphlint.toolchain.fx.rebuilding import rebuilt
from graphlint.toolchain.fx.values import GraphValues


def trained(norm):
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.1, 2)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    return norm


def lowered(program, target, fix):
    calls = [("forward", program.example_inputs[0])]
    report = graphlint.Report()
    settings = Settings(target, fix=fix)
    return report, tasks.lower({"forward": program}, settings, report, calibration=calls)


FAULTS = {
    "a norm beside another reader": lambda: (U85, export(
        lambda m, x: m.norm(y := m.conv(x)) + y, (1, 3, 8, 8),
        conv=nn.Conv2d(3, 4, 3), norm=trained(nn.BatchNorm2d(4)),
    )),
    **{
        f"a norm after a grouped transposed convolution on {target}": lambda target=target: (target, export(
            lambda m, x: m.norm(m.conv(x)), (1, 4, 6, 6),
            conv=nn.ConvTranspose2d(4, 8, 2, 2, groups=2), norm=trained(nn.BatchNorm2d(8)),
        ))
        for target in (U85, "xnnpack")
    },
    "max with its indices": lambda: (U55, export(lambda m, x: x.sigmoid().max(1), (1, 6, 4, 4))),
    "a pool after a table": lambda: (U85, export(
        lambda m, x: m.pool(m.conv(torch.log(x * x + 0.5)[:, None]).relu()), (1, 12, 10),
        conv=nn.Conv2d(1, 4, 3), pool=nn.AdaptiveAvgPool2d(1),
    )),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_a_quantized_lowering_that_fails_in_stock_gives_a_right_file(name):
    target, program = FAULTS[name]()
    wanted = outputs(program)[0].detach()
    report, pte = lowered(program, target, fix=False)
    assert pte is None and report.errors[0].rule in ("lowering-crash", "result-mismatch")
    report, pte = lowered(program, target, fix=True)
    assert report.verdict == "agrees" and not report.errors, report
    got = graphlint.Simulator(pte).run(program.example_inputs[0][0].numpy())[0]
    assert (torch.tensor(got) - wanted).norm() < wanted.norm() / 15
    assert all("not fixed" not in f.notes for f in report.findings if f.fixed)


CHANNELS_LAST = {
    "flip": lambda m, x: x.flip(1),
    "gather": lambda m, x: x.gather(1, m.indices),
    "topk": lambda m, x: x.topk(2, 1)[0],
    "cat": lambda m, x: torch.cat([x, x * 2], 1),
    "two in a row": lambda m, x: x.flip(1).sin().flip(2),
}


@pytest.mark.parametrize("name", CHANNELS_LAST)
def test_a_portable_kernel_gets_contiguous_operands(name):
    x = torch.randn(1, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    program = export(CHANNELS_LAST[name], x, indices=torch.randint(3, (1, 2, 4, 5)))
    with pytest.raises(graphlint.LintError), graphlint.guard():
        to_edge(program).to_executorch()
    with graphlint.guard(fix=True) as report:
        manager = to_edge(program).to_executorch()
    assert report.verdict == "agrees" and all(f.fixed for f in report.findings)
    (got,), (wanted,) = on_runtime(manager, [[x]]), outputs(program)
    torch.testing.assert_close(got, wanted)
    assert got.dim_order() == wanted.dim_order()


INT32_INDEX = {
    "gather": lambda m, x: x.gather(1, m.wide).gather(0, m.narrow),
    "scatter_add": lambda m, x: x.scatter_add(1, m.narrow, x * 2),
}


@pytest.mark.parametrize("name", INT32_INDEX)
def test_a_portable_kernel_that_refuses_an_int32_index_is_named_and_gets_int64(name):
    wide, narrow = torch.randint(3, (2, 3, 3))
    program = export(INT32_INDEX[name], (3, 3), wide=wide, narrow=narrow.int())
    config = EdgeCompileConfig(_check_ir_validity=False)
    with pytest.raises(graphlint.LintError, match=r"cannot run(.|\n)*m\.narrow"), graphlint.guard():
        to_edge(program, compile_config=config).to_executorch()
    with graphlint.guard(fix=True) as report:
        manager = to_edge(program, compile_config=config).to_executorch()
    assert report.verdict == "agrees" and "an int64 index" in str(report)
    (got,) = on_runtime(manager, program.example_inputs[:1])
    torch.testing.assert_close(got, outputs(program)[0])


def test_a_modules_input_checks_are_dropped():
    program = export(lambda m, x: m.fc(x).softmax(1), (2, 8), fc=nn.Linear(8, 4))
    inputs, quantizer = program.example_inputs[0], EthosUQuantizer(EthosUCompileSpec(U85))
    quantizer.set_global(get_symmetric_quantization_config())
    with graphlint.guard(fix=True) as report:
        (prepared := prepare_pt2e(program.module(), quantizer))(*inputs)
        lower(torch.export.export(convert_pt2e(prepared), inputs)).to_executorch()
    assert named(report, "lowering-crash")[0].fixed
    assert (report.start, report.verdict) == ("float model", "agrees") and report.accuracy.sqnr > 25


def test_an_operator_that_a_pass_of_arms_cannot_take_stays_on_the_cpu(monkeypatch):
    from executorch.backends.arm._passes import InsertTableOpsPass

    def call(self, module, call=InsertTableOpsPass.call):
        for node in module.graph.nodes:
            assert node.target != ops.edge.aten.tanh.default
        return call(self, module)

    monkeypatch.setattr(InsertTableOpsPass, "call", call)
    program = quantize(export(lambda m, x: m.fc(m.fc(x).tanh()), (2, 8), fc=nn.Linear(8, 8)))
    with graphlint.guard(fix=True) as report:
        lower(program).to_executorch()
    assert named(report, "lowering-crash")[0].notes["fix"] == "keep tanh on the CPU"
    assert report.verdict == "agrees" and named(report, "cpu-fallback")


class NoFlips(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        assert op != ops.edge.aten.flip.default
        return super().call_operator(op, args, kwargs, meta)


def test_a_guess_that_changes_the_results_is_refused(monkeypatch):
    def wrong(form, graph, node, values):
        editor = workarounds.Editor(graph)
        editor.replace(node, graph.operand(node))
        return editor.finish()

    program = export(lambda m, x: x.flip(1).sin(), (2, 3))
    with graphlint.guard(fix=True) as report:
        to_edge(program).transform([NoFlips()]).to_executorch()
    assert report.verdict == "agrees" and "flip in another way" in report.findings[0].notes["fix"]
    monkeypatch.setattr(workarounds, "_in_form", lambda form: lambda *rest: wrong(form, *rest))
    with pytest.raises(graphlint.LintError), graphlint.guard(fix=True) as report:
        to_edge(program).transform([NoFlips()])
    (crash,) = report.findings
    assert not crash.fixed and "differs" in crash.notes["not fixed"]


@pytest.mark.parametrize("seed", range(24))
def test_a_folded_norm_computes_the_same(seed):
    draw = random.Random(seed)
    axes, groups, has_bias = draw.randint(0, 2), draw.choice([1, 2, 4]), draw.random() < 0.5
    kind = f"Conv{draw.choice(['', 'Transpose'])}{axes}d"
    layer = getattr(nn, kind)(4, 8, 2, groups=groups, bias=has_bias) if axes else nn.Linear(4, 8, has_bias)  # fmt: skip
    norm = (nn.BatchNorm2d if axes == 2 else nn.BatchNorm1d)(8, 0.01, affine=draw.random() < 0.7)
    function = draw.choice([lambda m, x: m.norm(m.layer(x)), lambda m, x: m.norm(y := m.layer(x)) * y])  # fmt: skip
    program = export(function, (2, 4, *[5] * axes), layer=layer, norm=trained(norm))
    graph = mirror_of(program)
    (node,) = (node for node in graph.nodes if node.op == "batch_norm")
    folded = rebuilt(without_norm(graph, node, GraphValues()))
    assert "batch_norm" not in str(folded.graph)
    torch.testing.assert_close(outputs(folded), outputs(program), rtol=1e-4, atol=1e-4)


def prepared_with_a_norm():
    target, program = FAULTS["a norm beside another reader"]()
    quantizer = EthosUQuantizer(EthosUCompileSpec(target))
    quantizer.set_global(get_symmetric_quantization_config())
    return prepare_pt2e(program.module(check_guards=False), quantizer), program.example_inputs[0][0]


def observers_of(module):
    return [part for part in module.modules() if hasattr(part, "calculate_qparams")]


@pytest.mark.parametrize(
    "edit",
    [
        lambda module, x: next(module.parameters()).data.add_(5),
        lambda module, x: module.forward(x * 10),
        lambda module, x: observers_of(module)[0](x * 10),
        lambda module, x: setattr(observers_of(module)[0], "quant_max", 63),
    ],
    ids=["a weight", "a call without hooks", "a range", "a setting"],
)
def test_quantizing_anew_never_drops_what_the_script_did(edit):
    with pytest.raises(graphlint.LintError) as raised, graphlint.guard(fix=True):
        module, x = prepared_with_a_norm()
        module(x)
        edit(module, x)
        module(x)
        lower(torch.export.export(convert_pt2e(module), (x,))).to_executorch()
    assert not any(finding.fixed for finding in raised.value.report.findings)
    assert "what your script did to it after prepare_pt2e" in str(raised.value.report)


def test_quantizing_anew_keeps_the_arguments_of_convert():
    with graphlint.guard(fix=True) as report:
        module, x = prepared_with_a_norm()
        module(x)
        converted = convert_pt2e(module, fold_quantize=False)
    assert any(finding.fixed for finding in report.findings)
    assert torch.int8 not in {tensor.dtype for tensor in converted.state_dict().values()}


def test_training_keeps_the_modules_own_parameters_through_a_retry():
    program = export(lambda m, x: m.fc(x).softmax(1), (4, 8), fc=nn.Linear(8, 4))
    quantizer = EthosUQuantizer(EthosUCompileSpec(U85))
    quantizer.set_global(get_symmetric_quantization_config(is_qat=True))
    module = program.module()
    optimized = set(module.parameters())
    with graphlint.guard(fix=True):
        assert set(prepare_qat_pt2e(module, quantizer).parameters()) == optimized


def test_a_fix_is_not_blamed_for_a_crash_that_happens_without_it():
    program = export(lambda m, x: (m.s.add_(x) * 2, x.softmax(1)), (1, 8), s=torch.zeros(1, 8))
    quantizer = EthosUQuantizer(EthosUCompileSpec(U85))
    quantizer.set_global(get_symmetric_quantization_config())
    with graphlint.guard(fix=True) as report:
        prepare_pt2e(program.module(), quantizer)
    assert all(finding.fixed for finding in report.findings)
    assert "state-lost-in-quantization" in {finding.rule for finding in report.findings}


def tag_a_node(program, edge, constants):
    edge.exported_program().graph.output_node().meta["custom"] = {"keep": True}


@pytest.mark.parametrize(
    "edit",
    [
        tag_a_node,
        lambda program, edge, constants: constants.update(version=2),
        lambda program, edge, constants: next(program.parameters()).data.add_(1),
    ],
    ids=["metadata", "an argument", "the exported weights"],
)
def test_a_lowering_is_not_repeated_after_the_script_has_changed_its_parts(edit):
    x, constants = torch.randn(1, 3, 4, 5).to(memory_format=torch.channels_last), {"version": 1}
    program = export(lambda m, x, y: (x.flip(1), m.fc(y)), x, (2, 8), fc=nn.Linear(8, 4))
    with pytest.raises(graphlint.LintError) as raised, graphlint.guard(fix=True):
        edge = to_edge(program, constant_methods=constants).to_backend(XnnpackPartitioner())
        edit(program, edge, constants)
        edge.to_executorch()
    assert not any(finding.fixed for finding in raised.value.report.findings)
