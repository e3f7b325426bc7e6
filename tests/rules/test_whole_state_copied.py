import pytest
import torch
from lowering import U55, U85, Model, lower, named, quantize
from stateful import instructions, lowered

import graphlint
from graphlint.testing import assert_rule

QUANTIZE = torch.ops.quantized_decomposed.quantize_per_tensor
DEQUANTIZE = torch.ops.quantized_decomposed.dequantize_per_tensor
ROWS = [(torch.randn(1, 8), torch.tensor([at], dtype=torch.int32)) for at in (0, 1, 5, 1)]


def cache(m, x, at):
    rows = m.rows.index_put((at,), x.tanh())
    m.rows.copy_(rows)
    return rows.sum(0)


def in_integers(step):
    """A cache that the model itself keeps in int8, since the rule comes after `float-state`."""

    def forward(m, x, at):
        grid = 1 / 128, 0, -128, 127, torch.int8
        old, row = DEQUANTIZE(m.rows, *grid), DEQUANTIZE(QUANTIZE(x, *grid), *grid)
        rows = QUANTIZE(step(old, at, row), *grid)
        m.rows.copy_(rows)
        return DEQUANTIZE(rows, *grid)

    model = Model(forward, rows=torch.zeros(16, 8, dtype=torch.int8))
    return lambda: lower(torch.export.export(model, ROWS[0])).to_executorch()


def test_the_harness():
    fires = in_integers(lambda old, at, row: old.index_put((at,), row))
    quiet = in_integers(lambda old, at, row: torch.cat([old[1:], row]))
    assert_rule("whole-state-copied", fires=fires, quiet=quiet)


def test_only_the_new_row_is_written_and_the_bits_stay():
    model = Model(cache, rows=torch.zeros(16, 8))
    program = quantize(torch.export.export(model, ROWS[0]), runs=ROWS)
    program.state_dict["rows"].zero_()
    with graphlint.guard(fix=True, ignore=["whole-state-copied"]):
        stock = graphlint.Simulator(lower(program).to_executorch().buffer)
    with graphlint.guard(fix=True) as report:
        pte = lower(program).to_executorch().buffer
    assert [finding.fixed for finding in named(report, "whole-state-copied")] == [True]
    assert [node.op for node in instructions(pte)][-1] == "index_put_"
    fixed = graphlint.Simulator(pte)
    assert all((fixed.run(*call)[0] == stock.run(*call)[0]).all() for call in ROWS)


@pytest.mark.parametrize(("target", "delegates"), [(U85, 1), (U55, 2)])
def test_a_cache_that_is_assigned_to_along_an_inner_axis(target, delegates):
    def step(m, x, at):
        m.rows[:, :, at] = x.tanh()
        return (m.rows * x).sum(2)

    calls = [("forward", [torch.randn(1, 2, 1, 8), torch.tensor([at])]) for at in (0, 1, 5, 1)]
    model = Model(step, rows=torch.zeros(1, 2, 16, 8))
    stock, _ = lowered(model, calls, target, fix=True, ignore=("float-state",))
    pte, report = lowered(model, calls, target, fix=True)
    steps = instructions(pte)
    assert [node.op for node in steps].count("delegate") == delegates and report.verdict == "agrees"
    assert [node.op for node in steps if node.elements == 256] == ["index_put_"]
    before, after = graphlint.Simulator(stock), graphlint.Simulator(pte)
    for _, call in [*calls, ("forward", [calls[0][1][0], torch.tensor([-1])])]:
        assert (before.run(*call)[0] == after.run(*call)[0]).all()
