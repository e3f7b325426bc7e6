"""Faults at the delegate's boundary and inside Arm's backend."""

import contextlib
import tempfile

import pytest
import torch
from lowering import (
    U55,
    U85,
    Model,
    assert_close,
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
)
from torch import nn

import graphlint
from graphlint.testing import assert_rule


def stock_is_wrong(program, target=U85):
    with contextlib.suppress(Exception):
        edge, got = lower_and_run(program, target)
        assert_close(got, outputs(program))
        return graphlint.check(edge).errors != []
    return True


@pytest.mark.every_release
@live_on((1, 5), (1, 6))
@pytest.mark.parametrize(
    "function",
    [
        lambda m, a, b: torch.ones_like(a) + b,
        lambda m, a, b: b * torch.full_like(a.relu(), 0.5),
        lambda m, a, b: (torch.zeros_like(a) - b, a.sort()[0]),
    ],
)
def test_unused_delegate_input(function):
    program = quantized(function, (1, 4), (1, 4))
    assert stock_is_wrong(program)
    caught("unused-delegate-input", lambda: lower(program))
    edge, got = mended("unused-delegate-input", lambda: lower_and_run(program))
    assert not graphlint.check(edge).errors
    assert_close(got, outputs(program))


def test_a_shape_reader_is_fixed_in_the_file_and_harmless_if_the_values_are_read_too():
    quiet = quantized(lambda m, a, b: torch.ones_like(a) + b + a, (1, 4), (1, 4))
    fires = quantized(lambda m, a, b: torch.ones_like(a) + b, (1, 4), (1, 4))
    assert_close(
        lower_and_run(assert_rule("unused-delegate-input", fires=fires, quiet=quiet))[1],
        outputs(fires),
    )
    assert not graphlint.check(quiet, target=U85).errors


@live_on((1, 5), (1, 6))
@pytest.mark.every_release
def test_the_blob_of_a_dropped_input_disagrees_with_its_call():
    program = quantized(lambda m, a, b: a * b, (1, 4), (1, 4))
    edge = lower(program)
    call = next(node for node in edge.exported_program().graph.nodes if "delegate" in node.name)
    assert not graphlint.check(edge).errors
    call.args = (*call.args, call.args[1])
    (finding,) = named(graphlint.check(edge), "delegate-io-mismatch")
    assert "3 inputs" in finding.message


@pytest.mark.parametrize(
    "function",
    [
        lambda m, a, b: (a.clone(), m.fc(b)),
        lambda m, a, b: (a.t().t(), m.fc(b)),
        lambda m, a, b: a.permute(1, 0).permute(1, 0),
        lambda m, a, b: (a[:, :].contiguous().view(2, 4), m.fc(b) + a),
    ],
)
def test_pass_through_output(function):
    program = quantized(function, (2, 4), (2, 4), fc=nn.Linear(4, 4))
    with pytest.raises(RuntimeError, match="writers"):
        lower(program)
    caught("pass-through-output", lambda: lower(program))
    _, got = mended("pass-through-output", lambda: lower_and_run(program))
    assert_close(got, outputs(program))


def test_a_real_move_of_an_input_is_no_pass_through():
    program = quantized(
        lambda m, a, b: (a.t(), a.view(8), m.fc(b)), (2, 4), (2, 4), fc=nn.Linear(4, 4)
    )
    assert not graphlint.check(program, target=U85).errors


LOST = {
    "other sizes": (lambda m, x: 1 - m.c(x).sigmoid(), (1, 4, 8, 6)),
    "equal sizes": (lambda m, x: 1 - m.c(x).sigmoid(), (1, 4, 4, 4)),
    "another scalar": (lambda m, x: 2 - m.c(x).tanh(), (1, 4, 4, 4)),
    "before a linear": (lambda m, x: m.fc((1 - m.c(x).sigmoid()).flatten(1)), (1, 4, 4, 4)),
}


def with_a_scalar(name):
    function, shape = LOST[name]
    return quantized(function, shape, c=nn.Conv2d(4, 4, 1), fc=nn.Linear(64, 4))


@pytest.mark.every_release
@live_on((1, 5))
@pytest.mark.parametrize("name", LOST)
def test_lost_transpose(name):
    program = with_a_scalar(name)
    assert stock_is_wrong(program)
    assert "Permute" in caught("lost-transpose", lambda: lower(program)).introduced_by
    assert_close(mended("lost-transpose", lambda: lower_and_run(program))[1], outputs(program))


@pytest.mark.every_release
def test_axes_that_arrive_are_quiet():
    program = quantized(
        lambda m, x: m.c(m.c(x).sigmoid().transpose(2, 3)) - 1, (1, 4, 4, 4), c=nn.Conv2d(4, 4, 1)
    )
    assert not graphlint.check(program, target=U85, verify=True).errors


@pytest.mark.every_release
@live_on((1, 5))
def test_verify_finds_the_lost_transpose_without_its_rule():
    def function(m, x):
        gate = m.c(x).sigmoid()
        rest = 1 - gate
        return rest.relu() * x

    program = quantized(function, (1, 4, 4, 4), c=nn.Conv2d(4, 4, 1))
    finding = caught(
        "result-mismatch", lambda: lower(program), verify=True, ignore=["lost-transpose"]
    )
    assert finding.operator == "sub"
    assert finding.source.file == __file__
    assert "Permute" in finding.introduced_by


def test_verify_carries_state_over_several_calls():
    def function(m, x):
        m.h.copy_(m.fc(x) + m.h * 0.5)
        return m.h.tanh()

    program = quantized(function, (1, 4), fc=nn.Linear(4, 4), h=torch.zeros(1, 4))
    with graphlint.guard(verify=True, fix=True) as report:
        lower(program)
    assert "verify" not in report.unchecked


@pytest.mark.every_release
def test_cpu_fallback_gives_the_partitioners_reason():
    def function(m, x):
        big = nn.functional.interpolate(m.c(x), scale_factor=3.0, mode="bilinear")
        return m.c(big)

    program = quantized(function, (1, 3, 4, 4), target=U55, c=nn.Conv2d(3, 3, 1))
    with graphlint.guard() as report:
        edge = lower(program, U55)
    (finding,) = named(report, "cpu-fallback")
    assert delegates(edge) == 2
    assert finding.source.code.startswith("big = ")
    assert "U55" in finding.notes["reason"]
    assert "reads 192 bytes" in finding.notes["traffic"]


@pytest.mark.every_release
def test_nothing_delegated_says_why():
    model, inputs = Model(lambda m, x: m.fc(x), fc=nn.Linear(4, 4)), (torch.randn(2, 4),)
    (finding,) = graphlint.check(torch.export.export(model, inputs), target=U85).errors
    assert "float model" in finding.message
    assert "prepare_pt2e" in finding.notes["help"]


@live_on((1, 5), (1, 6))
def test_nothing_delegated_with_a_dynamic_batch():
    module = quantized(lambda m, x: m.fc(x), (2, 4), fc=nn.Linear(4, 4)).module(check_guards=False)
    program = torch.export.export(
        module, (torch.randn(2, 4),), dynamic_shapes=[{0: torch.export.Dim("n", max=8)}]
    )
    with graphlint.guard() as report:
        assert delegates(lower(program)) == 0
    assert "dynamic shapes" in named(report, "nothing-delegated")[0].message


def test_unsafe_fixes_give_integer_channels_last_io_and_say_so():
    program = quantized(lambda m, x: m.c(x).relu(), (1, 3, 16, 16), c=nn.Conv2d(3, 4, 3))
    with graphlint.guard(fix=True) as report:
        assert count(lower(program), "quantize") == 2
    assert not any(finding.fixed for finding in named(report, "float-io"))

    (quantize_node,) = next(node for node in program.graph.nodes if node.name == "inputs_0").users
    image = quantize_node.target(program.example_inputs[0][0], *quantize_node.args[1:]).permute(
        0, 2, 3, 1
    )
    with graphlint.guard(fix=True, unsafe_fixes=True) as fixed:
        edge, (got,) = lower_and_run(program, inputs=(image.contiguous(),))
        edge.to_executorch()
    scale, zero_point = program.graph.output_node().args[0][0].args[1:3]
    assert_close([(got.permute(0, 3, 1, 2).float() - zero_point) * scale], outputs(program))
    assert f"{scale:.9g}" in named(fixed, "float-io")[0].notes["firmware"]
    assert "NHWC [1, 16, 16, 3]" in named(fixed, "boundary-transpose")[0].notes["firmware"]
    assert fixed.after.cycles < report.after.cycles


def test_a_vela_segfault_is_a_finding_and_its_slice_is_respelled(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)

    def function(m, x):
        q, k, _ = m.fc(x).reshape(2, 4, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
        return (q * 0.3) @ k.transpose(-2, -1)

    program = quantize(export(function, (2, 4, 16), fc=nn.Linear(16, 48)), U55)
    finding = caught("vela-crash", lambda: lower(program, U55))
    assert "SIGSEGV" in finding.message
    assert "SLICE" in finding.notes["operators"]
    assert not list(tmp_path.rglob("*.tosa"))
    assert_close(mended("vela-crash", lambda: lower_and_run(program, U55))[1], outputs(program))


@pytest.mark.parametrize("shape", [(1, 4, 1, 6), (2, 4, 5, 1)])
def test_transposed_convolutions_that_vela_refuses_are_respelled(shape):
    layers = nn.Sequential(*(nn.ConvTranspose2d(4, 4, 3, 2, 1) for _ in range(2)))
    program = quantize(export(lambda m, x: m.up(x), shape, up=layers), U55)
    assert (
        "TRANSPOSE_CONV2D" in caught("vela-crash", lambda: lower(program, U55)).notes["operators"]
    )
    edge, got = mended("vela-crash", lambda: lower_and_run(program, U55))
    assert delegates(edge) == 1
    assert_close(got, outputs(program))


def choose(m, x):
    a = torch.stack(x.unbind(2), 1)
    b = a.tanh()
    c = torch.where(b > a, b, a)
    return c.softmax(-1), 1 - c


@pytest.mark.parametrize(
    ("rule", "function"),
    [
        ("select-of-table", choose),
        ("select-of-table", lambda m, x: torch.where(x > 0.5, x.sigmoid().relu(), x + 1)),
        ("bool-cumsum", lambda m, x: (x[0] > 0).cumsum(1, dtype=torch.float32) * x),
    ],
)
def test_diagnosed_crashes(rule, function):
    program = quantized(function, (1, 4, 4, 4))
    with pytest.raises(Exception, match="pass"):
        lower(program)
    caught(rule, lambda: lower(program))
    edge, got = mended(rule, lambda: lower_and_run(program))
    assert delegates(edge) == 1
    assert_close(got, outputs(program), steps=6)
    quiet = quantized(
        lambda m, x: torch.where(x > 0, x.tanh(), x.sigmoid()).cumsum(1), (1, 4, 4, 4)
    )
    assert_rule(rule, fires=program, quiet=quiet)


def test_an_unmarked_move_joins_its_delegate():
    def function(m, x):
        a, b, c = m.c(x).split([1, 4, 4], 1)
        return (b * a.softmax(-1)).sum(-1, keepdim=True).expand_as(c) * c.relu()

    program = quantized(function, (1, 4, 4, 8), c=nn.Conv2d(4, 9, 1))
    assert delegates(lower(program)) == 3
    edge, got = mended("float-island", lambda: lower_and_run(program))
    assert delegates(edge) == 1
    assert_close(got, outputs(program), steps=6)


@pytest.mark.every_release
def test_a_move_with_a_scale_of_its_own_is_an_error_only_where_stock_goes_wrong():
    def function(m, x):
        y = m.c(x).sigmoid() * x
        return y.narrow(2, 0, 1).tanh() * y.narrow(2, 2, 2)

    program = quantized(function, (1, 4, 4, 8), c=nn.Conv2d(4, 4, 1))
    _, stock = lower_and_run(program)
    with graphlint.guard(fix=True) as report:
        edge, got = lower_and_run(program)
    assert delegates(edge) == 1
    assert_close(got, outputs(program))
    assert any(f.severity == "error" for f in report.findings) != torch.equal(stock[0], got[0])


@pytest.mark.every_release
@pytest.mark.parametrize("target", [U55, U85])
def test_a_reshape_at_the_border_is_no_mismatch(target):
    def function(m, a, b):
        y, z = a.reshape(4, 2, 3).sigmoid(), b.tanh()
        return y, y.reshape(3, 4, 2).tanh(), z, z.reshape(4, 3, 2)

    program = quantized(function, (2, 3, 4), (2, 3, 4), target=target)
    assert not graphlint.check(lower(program, target).to_executorch()).errors


def test_an_output_that_vela_merges_away():
    def function(m, x):
        y = m.fc(x).permute(3, 1, 0, 2)
        z = y.permute(0, 3, 2, 1)
        return y, z @ z.transpose(2, 3)

    program = quantized(function, (1, 12, 8, 8), target=U55, fc=nn.Linear(8, 6))
    assert named(graphlint.check(lower(program, U55).to_executorch()), "delegate-io-mismatch")
    assert caught("delegate-io-mismatch", lambda: lower(program, U55)).stage == "tosa"
    edge, got = mended("delegate-io-mismatch", lambda: lower_and_run(program, U55))
    assert not graphlint.check(edge).errors
    assert_close(got, outputs(program))
