import pytest
import torch
from executorch.exir import to_edge
from lowering import (
    U85,
    Model,
    count,
    delegates,
    export,
    lower,
    lower_and_run,
    named,
    quantized,
)
from programs import (
    IMAGE,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule

PERMUTES, RESHAPES = (
    ("permute", "transpose", "aten.t.", "movedim"),
    ("view", "reshape", "squeeze", "flatten"),
)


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


def test_a_tosa_dialect_graph_is_shortened():
    from executorch.backends.arm.tosa import TosaSpecification
    from executorch.backends.arm.tosa.specification import TosaLoweringContext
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


def test_a_cost_that_stock_removes_is_not_reported_with_a_target():
    program = quantized(lambda m, x: m.fc(x.t().t()), (8, 16), fc=nn.Linear(16, 16))
    assert named(graphlint.check(program), "redundant-transpose")
    assert not named(graphlint.check(program, target=U85), "redundant-transpose")
