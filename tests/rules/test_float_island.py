import pytest
import torch
from lowering import (
    assert_close,
    calls,
    delegates,
    export,
    lower,
    lower_and_run,
    mended,
    named,
    outputs,
    quantize,
    quantized,
)
from programs import (
    without_rounding,
)
from torch import nn
from torch.nn import functional as F

import graphlint
from graphlint.ir.grid import Grid
from graphlint.testing import assert_rule


@pytest.mark.every_release
def test_an_in_place_island_is_an_unsafe_fix():
    def build(function):
        return quantized(function, (1, 3, 4, 4), c=nn.Conv2d(3, 4, 1))

    program = build(lambda m, x: m.c(x).sigmoid_())
    assert any("sigmoid" in node.name for node in calls(lower(program)))
    assert graphlint.fix(program).program is program
    fixed = assert_rule(
        "float-island", fires=program, quiet=build(lambda m, x: m.c(x).sigmoid()), unsafe_fixes=True
    )
    edge, got = lower_and_run(fixed)
    assert not any("sigmoid" in node.name for node in calls(edge))
    assert_close(got, outputs(program))


def test_a_missed_move_is_a_safe_fix():
    program = without_rounding(
        quantized(lambda m, x: m.fc(x).permute(1, 0), (2, 4), fc=nn.Linear(4, 4)), "permute"
    )
    edge, got = mended("float-island", lambda: lower_and_run(program))
    assert delegates(edge) == 1
    assert not any("permute" in node.name for node in calls(edge))
    assert_close(got, outputs(program))


@pytest.mark.parametrize("rounded", [True, False])
@pytest.mark.parametrize("name", ["clamp_min", "clip", "tanh_"])
def test_a_missed_function_is_quantized_on_a_scale_that_the_npu_honours(name, rounded):
    bounds = {"clamp_min": [0.2], "clip": [-0.2, 0.3], "tanh_": []}[name]
    program = quantized(lambda m, x: getattr(m.fc(x), name)(*bounds), (8, 4), fc=nn.Linear(4, 4))
    program = program if rounded else without_rounding(program, name)
    with graphlint.guard(fix=True, unsafe_fixes=True, ignore=["float-io"]) as report:
        _, (got,) = lower_and_run(program)
    assert named(report, "float-island")[0].fixed
    assert not named(report, "cpu-fallback")
    torch.testing.assert_close(got, outputs(program)[0], atol=0.02, rtol=0)


def between_convolutions(middle):
    parts = {"a": nn.Conv1d(4, 8, 1), "b": nn.Conv1d(8, 8, 1)}
    return export(lambda m, x: m.b(middle(m.a(x))), (1, 4, 16), **parts)


@pytest.mark.parametrize("sizes", [(2,), (3, 2, 1), (4, 1)])
def test_a_max_pool_along_a_line_joins_the_delegate(sizes):
    program = quantize(between_convolutions(lambda x: F.max_pool1d(x, *sizes)))
    stock_edge, stock = lower_and_run(program)
    edge, got = mended("float-island", lambda: lower_and_run(program))
    assert (delegates(stock_edge), delegates(edge)) == (2, 1)
    assert torch.equal(got[0], stock[0])


def without_gradients(x):
    with torch.no_grad():
        return x.sigmoid() * x


def without_autocast(x):
    with torch.autocast("cpu", enabled=False):
        return x.sigmoid() * x


ADVISED = {
    "run_decompositions": (without_gradients, None),
    "`forward`": (without_autocast, None),
    "`avg_pool2d` on": (lambda x: F.avg_pool1d(x, 2), lambda x: F.avg_pool2d(x.unsqueeze(2), (1, 2)).squeeze(2)),
    "x.mean": (lambda x: F.adaptive_avg_pool1d(x, 1), lambda x: x.mean(-1, keepdim=True)),
    "GroupNorm": (F.instance_norm, lambda x: F.group_norm(x, 8)),
    "rsqrt": (lambda x: F.rms_norm(x, [16]), lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)),
}  # fmt: skip


@pytest.mark.parametrize("advice", ADVISED)
def test_an_island_between_quantized_neighbours_gets_advice_that_works(advice):
    missed, with_cheapest_transposes = ADVISED[advice]
    program = between_convolutions(missed)
    (finding,) = named(graphlint.check(quantize(program)), "float-island")
    assert advice in finding.notes["help"]
    advised = (
        between_convolutions(with_cheapest_transposes)
        if with_cheapest_transposes
        else program.run_decompositions({})
    )
    assert not named(graphlint.check(advised := quantize(advised)), "float-island")
    assert delegates(lower(advised)) == 1


@pytest.mark.parametrize(
    ("scale", "ties"), [(0.2, True), (0.1, False), (0.3, False), (0.05, False)]
)
def test_requantizing_is_unsafe_where_values_fall_midway(scale, ties):
    grid = Grid(0.1, 3, -128, 127, "int8")
    assert grid.has_ties_on(Grid(scale, 0, -128, 127, "int8")) == ties


def test_an_unmarked_move_joins_its_delegate():
    def function(m, x):
        a, b, c = m.c(x).split([1, 4, 4], 1)
        return (b * a.softmax(-1)).sum(-1, keepdim=True).expand_as(c) * c.relu()

    program = quantized(function, (1, 4, 4, 8), c=nn.Conv2d(4, 9, 1))
    assert delegates(lower(program)) == 3
    edge, got = mended("float-island", lambda: lower_and_run(program))
    assert delegates(edge) == 1
    assert_close(got, outputs(program), steps=6)
