"""Scales that make a model wrong, read from the saved file, and advice that works."""

import pytest
import torch
from lowering import (
    Model,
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
    saved,
)
from torch import nn
from torch.nn import functional as F

import graphlint
from graphlint.ir.grid import Grid
from graphlint.testing import assert_rule


@pytest.fixture
def errors_in_file(tmp_path):
    return lambda program: [
        f.rule for f in graphlint.check(saved(program, tmp_path / "m.pt2")).errors
    ]


def off_by(function, program, **parts):
    """The largest error against the float model, over the last four values."""
    wanted = torch.utils._pytree.tree_leaves(Model(function, **parts)(*program.example_inputs[0]))
    return (outputs(program)[-1] - wanted[-1]).flatten()[-4:].abs().max().item()


@pytest.mark.parametrize(
    "function",
    [
        lambda m, a, b: torch.cat([a * 640, b.sigmoid()], 1),
        lambda m, a, b: torch.stack([a * 640, b.softmax(-1)]),
        lambda m, a, b: torch.hstack([a * 640, b.sigmoid()]),
        lambda m, a, b: torch.concat([(a * 900).t(), b.tanh().t()]),
    ],
)
def test_range_collapse(function, errors_in_file):
    program = quantized(function, (1, 4), (1, 4))
    assert off_by(function, program) > 0.3
    assert errors_in_file(program) == ["quantized-range-collapse"]


@pytest.mark.parametrize(
    "function",
    [
        lambda m, a, b: (a * 640, b.sigmoid()),
        lambda m, a, b: torch.cat([a, b.sigmoid()], 1),
        lambda m, a, b: torch.cat([a, b * 0], 1),
    ],
)
def test_separate_outputs_or_one_range_keep_the_scores(function):
    program = quantized(function, (1, 4), (1, 4))
    assert off_by(function, program) < 0.02
    assert not graphlint.check(program).findings


HIDDEN = torch.tensor([[False, False, True, False]])
MASKS = [
    lambda m, x, value: (x + m.hidden * value).softmax(-1),
    lambda m, x, value: x.masked_fill(m.mask, value).softmax(-1),
    lambda m, x, value: torch.where(m.mask, value, x).view(1, 1, 4).softmax(-1),
]


@pytest.mark.parametrize(("masked", "value"), zip(MASKS, (-1e4, float("-inf"), -1e3)))
def test_a_mask_that_dominates_and_the_advised_one(masked, value, errors_in_file):
    parts = {"hidden": HIDDEN.float(), "mask": HIDDEN}
    scores = torch.tensor([[0.4, -0.4, 0.0, 0.1]])
    for fill, rules, is_wrong in ((value, ["mask-dominates-scale"], True), (-16.0, [], False)):

        def function(m, x, fill=fill):
            return masked(m, x, fill)

        program = quantized(function, scores, **parts)
        assert errors_in_file(program) == rules
        assert (off_by(function, program, **parts) > 0.05) == is_wrong


@pytest.mark.parametrize(
    "function", [lambda m, x: m.fc(x), lambda m, x: x.sigmoid(), lambda m, x: m.fc(x).relu() * x]
)
def test_uncalibrated(function, errors_in_file):
    program = export(function, torch.full((1, 4), 0.3), fc=nn.Linear(4, 4))
    broken = quantize(program, runs=[])
    assert (outputs(broken)[0] - outputs(program)[0]).abs().max() > 0.01
    assert errors_in_file(broken) == ["uncalibrated-quantization"]
    assert errors_in_file(quantize(program)) == []


def test_a_scale_that_changes_in_a_move():
    def build():
        return quantized(
            lambda m, x: m.c(x).permute(0, 1, 3, 2).sigmoid(), (1, 3, 4, 4), c=nn.Conv2d(3, 3, 1)
        )

    program = build()
    (quantize_node,) = next(node for node in calls(program) if "permute" in node.name).users
    for node in (quantize_node, *quantize_node.users):
        node.update_arg(1, node.args[1] * 2)
    program.graph_module.recompile()
    with pytest.raises(AssertionError):
        assert_close(lower_and_run(program)[1], outputs(program))
    fixed = assert_rule("scale-changes-in-move", fires=program, quiet=build())
    assert_close(lower_and_run(fixed)[1], outputs(program))


def without_rounding(program, word):
    """As if the quantizer had not annotated the result of an operator."""
    operator = next(node for node in calls(program) if word in node.name)
    for quantize_node in list(operator.users):
        for dequantize in quantize_node.users:
            dequantize.replace_all_uses_with(operator)
            program.graph_signature.replace_all_uses(dequantize.name, operator.name)
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()
    return program


def test_an_operator_with_one_quantized_operand():
    def build():
        return quantized(lambda m, x: x.sigmoid() + x.tanh(), (1, 4))

    assert_rule("half-quantized-operator", fires=without_rounding(build(), "tanh"), quiet=build())


def test_a_table_with_one_value():
    program = quantized(lambda m, a, b: torch.cat([a * 6400, b.sigmoid()], 1), (1, 4), (1, 4))
    assert named(graphlint.check(program, target="ethos-u85-256"), "constant-table")
    assert not named(
        graphlint.check(quantized(lambda m, x: x.sigmoid(), (1, 4)), target="ethos-u85-256"),
        "constant-table",
    )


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
    missed, respelled = ADVISED[advice]
    program = between_convolutions(missed)
    (finding,) = named(graphlint.check(quantize(program)), "float-island")
    assert advice in finding.notes["help"]
    advised = between_convolutions(respelled) if respelled else program.run_decompositions({})
    assert not named(graphlint.check(advised := quantize(advised)), "float-island")
    assert delegates(lower(advised)) == 1


def test_logits_beside_pixels(errors_in_file):
    program = quantized(
        lambda m, a, b: torch.cat([a * 6400, m.fc(b)], 1), (1, 4), (1, 4), fc=nn.Linear(4, 4)
    )
    assert not outputs(program)[0][0, 4:].any()
    assert errors_in_file(program) == ["quantized-range-collapse"]


@pytest.mark.parametrize(
    ("scale", "ties"), [(0.2, True), (0.1, False), (0.3, False), (0.05, False)]
)
def test_requantizing_is_unsafe_where_values_fall_midway(scale, ties):
    grid = Grid(0.1, 3, -128, 127, "int8")
    assert grid.has_ties_on(Grid(scale, 0, -128, 127, "int8")) == ties
