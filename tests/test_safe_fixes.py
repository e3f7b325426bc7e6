"""Programs aimed at the weak spots of a proof. The judge is torch's own `module()`."""

import copy

import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.pass_base import ExportPass
from lowering import (
    Model,
    assert_close,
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

QDQ, NARROW = torch.ops.quantized_decomposed, (0.5, 0, -127, 127, torch.int8)


def shared_source(m, x):
    y = m.a + m.b * 3
    m.a.copy_(x * 2), m.b.copy_(x * 2)
    return y


def cloned_source(m, x):
    y = m.b + 1
    m.a.add_(x)
    m.b.copy_(m.a.clone().view(6).view(2, 3))
    return y


def old_state(m, x):
    old = m.a.clone().view(6).view(3, 2).view(-1)
    m.a.add_(x)
    return old


def seen_through_another_buffer(m, x):
    m.a.add_(x[0])
    return m.row * 1


def rare_branch(m, x):
    first = m.a.sin()
    torch.cond(x.sum() > 2000, lambda h: h.add_(1) * 1, lambda h: h * 1, (m.a,))
    return first - m.a.sin()


def clamped_copy(m, x):
    z = x.t().contiguous().t().relu()
    z.contiguous().clamp_(max=50)
    return z


def clamp_of_a_narrow_range(m, x):
    integers = x.clamp(-128, 127).to(torch.int8)
    return QDQ.quantize_per_tensor(QDQ.dequantize_per_tensor(integers, *NARROW).t().t(), *NARROW)


def rows_of_a_cache(m, x):
    m.a[0:2] = x[:2]
    return m.a + 1


STATIC = [
    shared_source, cloned_source, old_state, seen_through_another_buffer, rare_branch, clamped_copy,
    clamp_of_a_narrow_range,
    lambda m, x: x.t().contiguous().t().flatten(),
    lambda m, x: (x * 2).t().unsqueeze(0).squeeze(0).contiguous(),
    lambda m, x: m.fc.weight.t().detach().t(),
    lambda m, x: x.t().t(),
]  # fmt: skip


def behaviour(program, inputs):
    module, seen = copy.deepcopy(program).module(), []
    for x in map(torch.clone, inputs):
        y = module(x)
        owners = [
            t.untyped_storage().data_ptr() == y.untyped_storage().data_ptr() for t in (x, module.a)
        ]
        seen.append(
            (y.tolist(), y.stride(), y.requires_grad, owners, module.a.tolist(), module.b.tolist())
        )
    return seen


def parts(shared=False):
    a = torch.zeros(2, 3)
    return {
        "a": a,
        "b": torch.zeros(2, 3),
        "row": (a if shared else a.clone())[:1],
        "fc": nn.Linear(3, 3),
    }


def lowers(program):
    try:
        return bool(to_edge(copy.deepcopy(program)))
    except Exception:
        return False


@pytest.mark.parametrize("function", STATIC)
def test_a_fixed_program_does_all_that_the_original_does(function):
    with torch.set_grad_enabled(function is not rare_branch):
        program = export(function, (2, 3), **parts(shared=function is seen_through_another_buffer))
    program = program.run_decompositions({}) if function is old_state else program
    inputs = [torch.randn(2, 3) + level for level in (0, 500, -500, 1)]
    fixed = graphlint.fix(program).program
    with torch.set_grad_enabled(function is not rare_branch):
        assert behaviour(fixed, inputs) == behaviour(program, inputs)
    assert fixed is program or lowers(fixed) or not lowers(program)


@pytest.mark.parametrize(
    "function", [rows_of_a_cache, lambda m, x: x.unsqueeze(1).squeeze().t().t() + 1]
)
def test_a_fix_holds_at_the_ends_of_a_dynamic_range(function):
    sizes = (({0: torch.export.Dim("rows", min=1, max=8)},),)
    program = torch.export.export(
        Model(function, **parts()), (torch.ones(4, 3),), dynamic_shapes=sizes
    )
    inputs = [torch.randn(rows, 3) for rows in (1, 8, 2)]
    assert behaviour(graphlint.fix(program).program, inputs) == behaviour(program, inputs)


def test_float_kernels_that_round_by_layout_stay_within_the_documented_exception():
    program = export(lambda m, x: x.t().contiguous().sigmoid().t() + 0, (5, 7))
    torch.testing.assert_close(
        outputs(graphlint.fix(program).program), outputs(program), rtol=2e-7, atol=0
    )


def test_a_move_that_arm_cannot_lower_is_left_on_the_cpu():
    program = quantized(lambda m, x: m.fc(x.unfold(1, 4, 2)), (1, 32), fc=nn.Linear(4, 4))
    with graphlint.guard(fix=True):
        assert_close(lower_and_run(graphlint.fix(program).program)[1], outputs(program))


def test_a_shuffle_of_int16_keeps_its_clamp():
    def function(m, x):
        return m.c(nn.functional.channel_shuffle(m.c(x), 2))

    program = quantize(export(function, (1, 8, 4, 4), c=nn.Conv2d(8, 8, 1)), bits=16)
    loud = (program.example_inputs[0][0] * 50,)
    with graphlint.guard(fix=True):
        _, (got,) = lower_and_run(program, inputs=loud)
    assert torch.equal(got, lower_and_run(program, inputs=loud)[1][0])


class NeedsTwoSines(ExportPass):
    def call(self, graph_module):
        assert sum("sin" in node.name for node in graph_module.graph.nodes) == 2, (
            "two sines, please"
        )
        return super().call(graph_module)


def test_a_later_failure_takes_back_only_the_edit_that_caused_it():
    program = export(lambda m, x: x.sin() * x.sin() + x.t().t(), (2, 3))
    with graphlint.guard(fix=True) as report:
        edge = to_edge(program).transform([NeedsTwoSines()])
    assert (count(edge, "sin"), count(edge, "permute")) == (2, 0)
    assert "two sines" in named(report, "common-subexpression")[0].notes["not fixed"]
    assert [f.rule for f in report.findings if f.fixed] == ["redundant-transpose"]
    assert not report.errors


def test_a_fix_that_would_not_lower_is_declined(plugins):
    plugins("""
        @rule("one-source", ["export"])
        def check(graph, context):
            if len(products := [node for node in graph.nodes if node.args.get("other") == 2]) == 2:
                yield Fault("twice", products, fix="once")

        @fixer("one-source")
        def fix(editor, faults, context):
            editor.replace(*faults[0].nodes[::-1])
    """)
    program = export(shared_source, (2, 3), a=torch.zeros(2, 3), b=torch.zeros(2, 3))
    (finding,) = graphlint.fix(program).report.findings
    assert "would not lower" in finding.notes["not fixed"]


@pytest.mark.parametrize("as_module", [False, True])
def test_buffers_that_share_memory_still_do_in_the_fixed_copy(as_module):
    def function(m, x):
        m.a.add_(x.t().t())
        return m.row + 1

    program = export(function, (2, 3), **parts(shared=True))
    fixed = graphlint.fix(program.module() if as_module else program)
    assert any(finding.fixed for finding in fixed.report.findings)
    module = fixed.program if as_module else fixed.program.module()
    assert module(torch.ones(2, 3)).tolist() == [[2, 2, 2]]
    assert not program.state_dict["a"].any()


@pytest.mark.parametrize(
    ("size", "step", "bits"), [(400, 160, 16), (7, 9, 8), (6, 3, 8), (3, 1, 8)]
)
def test_long_windows_are_a_few_slices(size, step, bits):
    def function(m, x):
        return x.unfold(1, size, step).abs()

    program = quantize(export(function, (2, 1000, 3)), bits=bits)
    with graphlint.guard(fix=True) as report:
        edge = lower(program)
    assert [f.fixed for f in named(report, "cpu-fallback")] == [
        True
    ] and report.verdict != "differs"
    assert not count(edge, "unfold")
