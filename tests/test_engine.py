"""The fix loop and what findings say, whatever the rule."""

import pytest
import torch
from executorch.exir import to_edge
from lowering import (
    U55,
    U85,
    count,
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

    program = export(lambda m, x: m.fc(x.t().t()), (2, 4), fc=nn.Linear(4, 4))
    module = graphlint.fix(program.module()).program
    assert count(module, "aten.t.") == 0
    assert torch.equal(module(*program.example_inputs[0]), outputs(program)[0])
    manager = to_edge(program)
    fixed = graphlint.fix(manager).program
    assert (count(manager, "permute"), count(fixed, "permute")) == (3, 1)
    assert not graphlint.check(fixed.to_executorch()).findings


def test_a_plain_stack_of_convolutions_has_no_cost_finding():
    layers = nn.Sequential(
        nn.Conv2d(16, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3, 2), nn.AdaptiveAvgPool2d(1)
    )
    image = torch.randn(1, 16, 24, 24)
    report = graphlint.check(
        quantized(
            lambda m, x: m.layers(x.permute(0, 3, 1, 2)),
            image.permute(0, 2, 3, 1).contiguous(),
            layers=layers,
        ),
        target=U85,
    )
    assert [finding.rule for finding in report.findings] == ["float-io"]


def test_a_line_that_is_only_a_neighbours_says_so():
    fused = nn.functional.scaled_dot_product_attention
    program = quantized(lambda m, x: fused(y := x * x, y, y), (1, 3, 37, 8))
    with graphlint.guard(select=["costly-reduction"]) as report:
        lower(program)
    assert "neighbour" in named(report, "costly-reduction")[0].notes["location"]


@pytest.mark.parametrize("target", [U55, U85])
def test_cost_fixes_keep_the_bits_of_int16(target):
    def function(m, x):
        y = m.c(x).permute(0, 2, 3, 1)
        return (
            (y - y.amax(-1, keepdim=True))
            .reshape(1, 12, 2, 6, 24)
            .transpose(1, 2)
            .reshape(1, 144, 24)
        )

    program = quantize(export(function, (1, 8, 12, 12), c=nn.Conv2d(8, 24, 1)), target, bits=16)
    _, stock = lower_and_run(program, target)
    with graphlint.guard(fix=True, verify=True) as report:
        _, got = lower_and_run(program, target)
    assert report.after.cycles < report.before.cycles
    assert torch.equal(got[0], stock[0])
