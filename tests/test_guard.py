"""What the guard promises to a lowering script."""

import threading

import pytest
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge, to_edge_transform_and_lower
from lowering import (
    LENIENT,
    U85,
    assert_close,
    count,
    delegates,
    export,
    lower,
    named,
    on_runtime,
    outputs,
    quantized,
)
from torch import nn

import graphlint
from graphlint.compat import hooks

pytestmark = pytest.mark.every_release


def small():
    return quantized(lambda m, x: m.c(x).relu().mean((2, 3)), (1, 3, 8, 8), c=nn.Conv2d(3, 4, 3))


def test_checking_changes_no_byte_and_covers_every_stage():
    program = small()
    stock = lower(program).to_executorch().buffer
    with graphlint.guard(verify_each=True, verify=True) as report:
        guarded = lower(program).to_executorch().buffer
    assert guarded == stock
    assert report.stages == ["export", "edge", "partition", "delegate", "tosa", "runtime"]
    assert not report.unchecked
    assert report.before.cycles == report.after.cycles > 0


def test_no_patch_is_left_behind_after_an_exception():
    from graphlint.compat.patching import locate

    function = locate("executorch.exir.program._program:to_edge")
    code = function.__code__
    with pytest.raises(KeyError), graphlint.guard():
        assert function.__code__ is not code
        raise KeyError
    assert function.__code__ is code


def test_a_second_guard_is_refused_and_other_threads_are_named():
    program = export(lambda m, x: x + 1, (2,))
    with graphlint.guard() as report:
        with pytest.raises(graphlint.GraphlintError, match="nested"), graphlint.guard():
            pass
        thread = threading.Thread(target=to_edge, args=(program,))
        thread.start()
        thread.join()
    assert "other threads" in report.unchecked


def test_a_hook_that_cannot_attach_is_named(monkeypatch):
    monkeypatch.setattr(hooks, "TO_TOSA", hooks.Hooked("executorch.elsewhere:lower", "tosa"))
    with graphlint.guard() as report:
        to_edge(export(lambda m, x: x + 1, (2,)))
    assert "has no" in report.unchecked["tosa"]
    assert "Not checked: tosa" in str(report)


@pytest.mark.parametrize("in_one_call", [True, False])
def test_several_methods_merge_and_still_run_on_xnnpack(in_one_call):
    parts = {"fc": nn.Linear(4, 4), "other": nn.Linear(4, 4)}
    twice = export(
        lambda m, x: m.fc(x).tanh() * m.fc(x).tanh() + m.other(x) + m.fc(x * 2.0),
        (2, 3, 4),
        **parts,
    )
    programs = {"forward": twice, "second": export(lambda m, x: x.t().t() + x, (2, 4))}
    with graphlint.guard(fix=True) as report:
        if in_one_call:
            edge = to_edge_transform_and_lower(programs, partitioner=[XnnpackPartitioner()])
        else:
            edge = to_edge(programs).to_backend(XnnpackPartitioner())
        manager = edge.to_executorch()
    told = [(f.rule, f.method, f.fixed) for f in report.findings]
    assert report.verdict == "agrees"
    assert told == [
        ("common-subexpression", "forward", True),
        ("redundant-transpose", "second", True),
        # Once it is decomposed, XNNPACK takes no linear layer whose weight is read twice.
        *[("portable-kernel", "forward", False)] * (not in_one_call),
    ]
    assert_close(on_runtime(manager, [twice.example_inputs[0]]), outputs(twice), steps=0.01)


def test_partitioners_in_a_row():
    program = quantized(
        lambda m, x: (m.c(x), x.sort()[0].atan2(x).sigmoid().sqrt().atan2(x)),
        (1, 2, 4, 4),
        c=nn.Conv2d(2, 2, 1),
    )
    both = [EthosUPartitioner(EthosUCompileSpec(U85)), XnnpackPartitioner()]
    with graphlint.guard(fix=True) as report:
        edge = to_edge_transform_and_lower(program, partitioner=both, compile_config=LENIENT)
    assert delegates(edge) >= 2
    assert {f.operator for f in named(report, "cpu-fallback")} & {"sort", "sigmoid"} == {"sort"}


def test_the_pass_fixes_without_patching():
    lint = graphlint.LintPass(fix=True)
    program = export(lambda m, x: x.t().t().sin() + x.sin(), (2, 3))
    edge = to_edge_transform_and_lower(program, transform_passes=[lint])
    assert (count(edge, "permute"), count(edge, "sin")) == (0, 1)
    assert_close(
        on_runtime(edge.to_executorch(), [program.example_inputs[0]]), outputs(program), steps=0.01
    )
    assert all(finding.fixed for finding in lint.report.findings)


def test_the_option_helpers():
    import argparse

    import click

    parser = argparse.ArgumentParser()
    graphlint.add_arguments(parser)
    assert parser.parse_args(["--fix"]).fix
    command = click.command()(graphlint.fix_option(lambda fix: fix))
    assert command.main(["--fix"], standalone_mode=False) is True
