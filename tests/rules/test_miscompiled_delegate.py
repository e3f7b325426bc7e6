from pathlib import Path

import pytest
import streams
import torch
from lowering import (
    U55,
    U85,
    caught,
    lower,
    lower_and_run,
    mended,
    named,
    quantized,
    saved,
    simulated,
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule

CASES = {
    "difference": (U55, lambda m, x: x[:, 1:] - x[:, :-1], [(4, 17)]),
    "joined": (U55, lambda m, a, b, c: torch.maximum(torch.cat([a, b], 1), c), [(4, 8), (4, 8), (4, 16)]),
    "crop on U55": (U55, lambda m, x: m.up(m.c(x)[:, :, 1:-1, 1:-1]), [(1, 3, 10, 10)]),
    "crop on U85": (U85, lambda m, x: m.up(m.c(x)[:, :, 1:-1, 1:-1]), [(1, 3, 10, 10)]),
    "sliced maximum": (U85, lambda m, x: x[..., 4:].amax(-1), [(1, 6, 5, 12)]),
    "both extremes": (U85, lambda m, x: torch.cat([x.amax(-1, True), x.amin(-1, True)], -1), [(1, 6, 5, 12)]),
    "minimum": (U55, lambda m, x: x.amin(-1), [(3, 4, 19)]),
}  # fmt: skip


def built(name):
    target, function, shapes = CASES[name]
    parts = {"c": nn.Conv2d(3, 8, 1), "up": nn.ConvTranspose2d(8, 4, 2, 2)}
    return quantized(function, *shapes, target=target, **parts), target


@pytest.mark.parametrize("name", CASES)
def test_a_miscompilation_is_an_error_and_its_fix_gives_the_right_bits(name):
    program, target = built(name)
    inputs = program.example_inputs[0]
    stock, (right,) = lower_and_run(program, target)
    assert not torch.equal(simulated(stock, inputs)[0], right)
    finding = caught("miscompiled-delegate", lambda: lower(program, target))
    assert finding.source.file == __file__ and f'"{name}"' in finding.source.code
    fixed = mended("miscompiled-delegate", lambda: lower(program, target))
    assert torch.equal(simulated(fixed, inputs)[0], right)


def test_the_harness():
    quiet = quantized(lambda m, x: x.amax(-1), (1, 6, 5, 12))
    assert_rule("miscompiled-delegate", fires=built("sliced maximum")[0], quiet=quiet, target=U85)


@pytest.mark.parametrize("first", range(0, 66, 22))
def test_generated_graphs_are_exact_or_repaired_on_every_npu(first):
    outcomes = [streams.outcome(seed) for seed in range(first, first + 22)]
    assert {kind for _, kind, _ in outcomes} - {"refused"} == {"exact", "wrong, repaired"}, outcomes


def test_what_only_a_board_could_decide_is_not_checked():
    layer = nn.Conv2d(32, 32, (3, 2), (4, 2), (2, 0), (3, 1), groups=32)
    with graphlint.guard() as report:
        lower(quantized(lambda m, x: m.c(x), (2, 32, 20, 8), c=layer))
    assert "accumulators" in report.unchecked["command stream"]


def test_a_cost_fix_that_vela_miscompiles_is_rolled_back(plugins):
    plugins("""
        @rule("table-last", ["tosa"], cost=True)
        def check(graph, context):
            for node in graph.nodes:
                if node.op == "reduce_max" and graph.operand(node).op == "table":
                    yield Fault("a rising table before a maximum", [node], fix="swap them")

        @fixer("table-last")
        def fix(editor, faults, context):
            for (node,) in (fault.nodes for fault in faults):
                table = editor.mirror.operand(node)
                largest = editor.copy(node, [editor.mirror.operand(table)])
                editor.replace(node, editor.copy(table, [largest], node.shape))
    """)
    with graphlint.guard(fix=True, select=["table-last", "miscompiled-delegate"]) as report:
        lower(quantized(lambda m, x: x[..., 4:].tanh().amax(-1), (1, 6, 5, 12)))
    assert "Vela miscompiles" in named(report, "table-last")[0].notes["not fixed"], report


def test_reduce_writes_what_a_report_to_vela_needs(cli):
    saved(quantized(lambda m, x: x.tanh()[..., 4:].amax(-1).sigmoid(), (1, 6, 5, 12)))
    assert "keeping miscompiled-delegate" in cli("reduce", "model.pt2", "--target", U85).stdout
    assert not graphlint.check("model.reduced.tosa").errors
    command = Path("model.reduced.sh").read_text()
    assert (
        command.startswith(f"vela --accelerator-config={U85}") and "model.reduced.tosa" in command
    )


def test_every_repeat_of_a_fault_is_named_at_once():
    def function(m, x):
        for _ in range(3):
            x = (x[:, 1:] - x[:, :-1]).tanh()
        return x

    program = quantized(function, (4, 17), target=U55)
    assert caught("miscompiled-delegate", lambda: lower(program, U55)).count > 1
    fixed = mended("miscompiled-delegate", lambda: lower(program, U55))
    assert torch.equal(
        simulated(fixed, program.example_inputs[0])[0], lower_and_run(program, U55)[1][0]
    )
