"""The rules that need no backend, each held to the shared harness."""

import pytest
import torch
from lowering import (
    Model,
    assert_close,
    count,
    delegates,
    export,
    lower,
    lower_and_run,
    named,
    outputs,
    quantize,
    quantized,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule

PERMUTES, RESHAPES = (
    ("permute", "transpose", "aten.t.", "movedim"),
    ("view", "reshape", "squeeze", "flatten"),
)
IMAGE = (2, 3, 4, 5)


def needed(m, x):
    return x.permute(0, 2, 3, 1).softmax(-1).permute(0, 3, 1, 2)


CHAINS = {
    "cancel": (lambda m, x: x.permute(0, 2, 3, 1).permute(0, 3, 1, 2) + 1, 0, 0),
    "fuse": (lambda m, x: x.transpose(1, 2).movedim(0, -1).mT.sum(0), 1, 0),
    "views": (lambda m, x: x.view(6, 20).unsqueeze(0).flatten(1).sum(1), 0, 1),
    "through a view": (
        lambda m, x: x.flatten(2).transpose(1, 2).reshape(2, 4, 5, 3).permute(0, 3, 1, 2).sum(1),
        0,
        0,
    ),
    "through elementwise": (
        lambda m, x: (x.permute(0, 2, 3, 1).relu() * 2).permute(0, 3, 1, 2).sum(1),
        0,
        0,
    ),
    "two operands": (
        lambda m, x: (x.transpose(1, 3) + x.sin().transpose(1, 3)).transpose(1, 3).sum(1),
        0,
        0,
    ),
    "contiguous": (
        lambda m, x: x.transpose(0, 1).contiguous().transpose(2, 3).contiguous().view(3, -1).sum(1),
        1,
        1,
    ),
    "shared": (lambda m, x: (y := x.transpose(0, 1)).transpose(0, 1).sum(0) + y.sum(1), 1, 0),
    "unit axes": (lambda m, x: x.unsqueeze(1).transpose(0, 1).squeeze(0).sum(0), 0, 0),
    "returned": (lambda m, x: x.transpose(0, 1).transpose(0, 1), 0, 0),
}


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("dialect", ["aten", "edge"])
def test_a_chain_gets_its_shortest_form(name, dialect):
    from executorch.exir import to_edge

    function, permutes, reshapes = CHAINS[name]
    programs = [export(f, IMAGE) for f in (function, needed)]
    fires, quiet = (
        programs if dialect == "aten" else [to_edge(p).exported_program() for p in programs]
    )
    fixed = assert_rule("redundant-transpose", fires=fires, quiet=quiet)
    assert (count(fixed, *PERMUTES), count(fixed, *RESHAPES)) == (permutes, reshapes)
    assert all(node.users for node in fixed.graph.nodes if node.op == "call_function")


def test_a_quantized_chain_stays_one_delegate_with_the_same_bits():
    def function(m, x):
        return m.c(
            m.c(x).permute(0, 2, 3, 1).sigmoid().flatten(1, 2).transpose(1, 2).reshape(1, 3, 4, 4)
        )

    program = quantized(function, (1, 3, 4, 4), c=nn.Conv2d(3, 3, 1))
    fixed = assert_rule("redundant-transpose", fires=program, quiet=quantized(needed, IMAGE))
    assert count(fixed, *PERMUTES, *RESHAPES) == 0
    (edge, got), (_, stock) = lower_and_run(fixed), lower_and_run(program)
    assert delegates(edge) == 1
    assert torch.equal(got[0], stock[0])


def test_symbolic_sizes_survive():
    def function(m, x):
        rows, columns, _ = x.shape
        return (
            x.transpose(0, 2)
            .transpose(1, 2)
            .reshape(6, rows, columns)
            .permute(1, 2, 0)
            .reshape(rows, columns * 2, 3)
            .sum(2)
        )

    free = (({0: torch.export.Dim("rows"), 1: torch.export.Dim("columns")},),)
    program = torch.export.export(Model(function), (torch.randn(4, 5, 6),), dynamic_shapes=free)
    fixed = assert_rule("redundant-transpose", fires=program, quiet=export(needed, IMAGE))
    assert count(fixed, *PERMUTES) == 0
    other = torch.randn(3, 7, 6)
    assert torch.equal(fixed.module()(other), function(None, other))


def test_branches_are_fixed_too():
    def function(m, x):
        return torch.cond(x.sum() > 0, lambda v: v.t().t().sin(), lambda v: v.cos(), (x,))

    assert_rule("redundant-transpose", fires=export(function, (2, 3)), quiet=export(needed, IMAGE))


def test_views_that_are_written_through_are_left_alone():
    def function(m, x):
        y = x * 2
        view = y.t().t()
        copy = y.t().contiguous().t()
        y.add_(1)
        return view + copy

    assert not graphlint.check(export(function, (2, 3))).findings


def test_a_finding_names_the_line_and_counts_its_repeats():
    class Block(nn.Module):
        def forward(self, x):
            return x.t().t().softmax(0)

    (finding,) = graphlint.check(
        export(lambda m, x: m.body(x), (2, 3), body=nn.Sequential(Block(), Block()))
    ).findings
    assert (finding.source.file, finding.source.module, finding.count) == (__file__, "body.0", 2)
    assert finding.source.code == "return x.t().t().softmax(0)"


def written_between(m, x):
    y = x.sin()
    first = y.cos()
    y.add_(1)
    return first + y.cos()


def each_written(m, x):
    first, second = x.sin(), x.sin()
    first.add_(1)
    return first * second


def written_through_einsum(m, x):
    y = x * 1
    first = y.sin()
    torch.einsum("ij->ji", y).zero_()
    return first + y.sin()


APART = {
    "random": lambda m, x: torch.rand_like(x) + torch.rand_like(x),
    "slots": lambda m, x: (x.relu(), x.relu()),
    "int and float": lambda m, x: (x.int() + 1) * (x.int()[:] + 1.0),
    "signed zeros": lambda m, x: 1 / (x * 0.0) + 1 / (x * -0.0),
    "operand order": lambda m, x: (x - x.sin()) * (x.cos() - x),
    "written between": written_between,
    "each written": each_written,
    "written through an unknown view": written_through_einsum,
    "views of two outputs": lambda m, x: (x.relu().view(-1), x.relu().view(4, 2)),
}


@pytest.mark.parametrize("name", APART)
def test_equal_branches_merge_and_lookalikes_do_not(name):
    twice = export(lambda m, x: m.fc(x).tanh() * m.fc(x).tanh(), (2, 4), fc=nn.Linear(4, 4))
    quiet = (
        export(APART[name], (2, 4))
        if name != "int and float"
        else export(lambda m, x: (x + 1) * (x + 1.0), torch.arange(4))
    )
    fixed = assert_rule("common-subexpression", fires=twice, quiet=quiet)
    assert (count(fixed, "linear"), count(fixed, "tanh")) == (1, 1)


def test_merging_keeps_a_dequantize_node_per_reader():
    program = quantized(
        lambda m, x: (x.sigmoid().tanh() + x.sigmoid().tanh(), x.sigmoid() * x), (2, 4)
    )
    fixed = assert_rule(
        "common-subexpression",
        fires=program,
        quiet=quantized(lambda m, x: x.sin() + x.tanh(), (2, 4)),
    )
    assert count(fixed, "sigmoid") == 1
    edge, got = lower_and_run(fixed)
    assert delegates(edge) == 1
    assert_close(got, outputs(program))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: (y := m.fc(x), y),
        lambda m, x: (x, m.fc(x), x),
        lambda m, x: {"a": (y := m.fc(x).relu()), "b": [y, y]},
    ],
)
@pytest.mark.parametrize("make", [export, quantized])
def test_a_tensor_returned_twice_is_a_warning_and_the_fixed_program_lowers(function, make):
    program = make(function, (1, 4), fc=nn.Linear(4, 4))
    assert {f.severity for f in named(graphlint.check(program), "duplicate-output-slot")} == {
        "warning"
    }
    fixed = assert_rule(
        "duplicate-output-slot", fires=program, quiet=export(lambda m, x: (x + 1, x + 2), (2,))
    )
    fixed = quantize(fixed) if make is export else fixed
    assert_close(lower_and_run(fixed)[1], outputs(program))


def test_a_buffer_that_is_updated_and_returned_is_no_duplicate():
    program = export(lambda m, x: m.h.add_(x), (2,), h=torch.zeros(2)).run_decompositions()
    assert not named(graphlint.check(program), "duplicate-output-slot")


@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm2d(3)])
def test_training_mode(layer):
    def program(training):
        return torch.export.export(
            Model(lambda m, x: m.layer(x), layer=layer).train(training), (torch.randn(IMAGE),)
        )

    assert_rule("training-mode", fires=program(True), quiet=program(False), unsafe_fixes=True)


def test_mixed_and_odd_dim_orders():
    last = torch.randn(IMAGE).to(memory_format=torch.channels_last)
    both_last = export(lambda m, a, b: a + b, last, last.clone())
    assert_rule("dim-order", fires=export(lambda m, a, b: a + b, last, IMAGE), quiet=both_last)
    assert_rule(
        "dim-order",
        fires=export(lambda m, a: a + 1, torch.randn(IMAGE).transpose(0, 2)),
        quiet=both_last,
    )


def test_a_wrong_fixer_is_rolled_back_with_a_reason(monkeypatch):
    from graphlint import rules

    def drop_the_moves(editor, faults, context):
        editor.replace(editor.mirror["transpose_1"], editor.mirror["inputs_0"])

    program = export(lambda m, x: x.transpose(0, 1).transpose(1, 2).sin(), (3, 3, 3))
    monkeypatch.setitem(
        rules.all_fixers(),
        "redundant-transpose",
        rules.fixer("redundant-transpose")(drop_the_moves),
    )
    result = graphlint.fix(program)
    (finding,) = result.report.findings
    assert result.program is program
    assert not finding.fixed
    assert "elsewhere" in finding.notes["not fixed"]


def test_graph_modules_and_managers_are_fixed_as_what_they_are():
    from executorch.exir import to_edge

    program = export(lambda m, x: m.fc(x.t().t()), (2, 4), fc=nn.Linear(4, 4))
    module = graphlint.fix(program.module()).program
    assert count(module, "aten.t.") == 0
    assert torch.equal(module(*program.example_inputs[0]), outputs(program)[0])
    manager = to_edge(program)
    fixed = graphlint.fix(manager).program
    assert (count(manager, "permute"), count(fixed, "permute")) == (3, 1)
    assert not graphlint.check(fixed.to_executorch()).findings


def test_a_tosa_dialect_graph_is_shortened():
    from executorch.backends.arm.tosa import TosaSpecification
    from executorch.backends.arm.tosa.specification import TosaLoweringContext
    from executorch.exir import to_edge
    from executorch.exir.dialects._ops import ops

    module = (
        to_edge(export(lambda m, x: x.permute(1, 0, 2).permute(0, 2, 1), (2, 3, 4)))
        .exported_program()
        .graph_module
    )
    lower(quantized(lambda m, x: x.relu(), (1, 4)))
    for node in module.graph.find_nodes(
        op="call_function", target=ops.edge.aten.permute_copy.default
    ):
        node.target = ops.backend.tosa.TRANSPOSE.default
    with TosaLoweringContext(TosaSpecification.create_from_string("TOSA-1.0+FP")):
        result = graphlint.fix(module)
    assert [(f.rule, f.stage, f.fixed) for f in result.report.findings] == [
        ("redundant-transpose", "tosa", True)
    ]
    assert count(result.program, "TRANSPOSE") == 1
