"""The verdict never fails open."""

import json
from pathlib import Path

import planted
import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from lowering import (
    U55,
    U85,
    caught,
    export,
    lower,
    mended,
    named,
    quantize,
    quantized,
    saved,
    simulated,
)
from torch import nn

import graphlint
from graphlint.ethosu.executor import Executor
from graphlint.ethosu.isa import NotModelled
from graphlint.toolchain.steps import converting
from graphlint.toolchain.verify import comparison, delegates, shipped
from graphlint.vela import streams

LINKS = ["rewritten", "quantized", "edge", "tosa", "pte"]


def small():
    return export(lambda m, x, y: (m.fc(x) - y).tanh(), (4, 8), (4, 8), fc=nn.Linear(8, 8))


def raising(error):
    def function(*args, **kwargs):
        raise error

    return function


class Swapping(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        args = args[::-1] if op == ops.edge.aten.sub.Tensor else args
        return super().call_operator(op, args, kwargs, meta)


@pytest.mark.every_release
def test_a_right_lowering_agrees_at_every_link():
    with graphlint.guard() as report:
        lower(quantize(small())).to_executorch()
    assert {name: link.outcome for name, link in report.links.items()} == dict.fromkeys(
        LINKS, "agrees"
    )
    assert report.verdict == "agrees" and str(report).rstrip().endswith(
        "Verdict: agrees: proved for all inputs"
    )


def test_a_lowering_without_a_pte_is_unknown():
    with graphlint.guard() as report:
        lower(quantize(small()))
    assert report.verdict == "unknown" and report.links["pte"].reason == "no .pte was written"


def test_only_a_lowering_gives_a_verdict(cli):
    saved(quantize(small()))
    assert cli("check", "model.pt2").stdout.splitlines()[-1].startswith("No verdict")
    assert (
        json.loads(cli("check", "model.pt2", "--output-format", "json").stdout)["verdict"] is None
    )
    told = json.loads(cli("check", "model.pt2", "--target", U85, "--output-format", "json").stdout)
    assert told["verdict"] == "agrees" and list(told["files"][0]["links"]) == LINKS[2:]


@pytest.mark.parametrize(
    ("command", "part"), [("check", "hazards"), ("lower", "prove"), ("verify", "prove")]
)
def test_a_crash_of_the_stream_check_exits_2(command, part, cli, monkeypatch):
    monkeypatch.setattr(streams, part, raising(KeyError("ours")))
    result = cli(command, saved(quantize(small())), "--target", U85)
    assert result.exit_code == 2 and "agrees" not in result.stdout
    assert not Path("model.pte").exists()


@pytest.mark.parametrize(
    ("link", "owner", "name"),
    [
        ("rewritten", converting, "require_same"),
        ("quantized", converting, "require_quantization_of"),
        ("edge", comparison.Follower, "_meet_quantized"),
        ("tosa", delegates, "attempt"),
        ("pte", shipped.Shipped, "traces"),
    ],
)
def test_a_crash_in_a_link_is_loud(link, owner, name, monkeypatch):
    monkeypatch.setattr(owner, name, raising(KeyError("ours")))
    with (
        pytest.raises(graphlint.GraphlintError, match=f"itself failed .* the {link} program"),
        graphlint.guard(select=[]),
    ):
        lower(quantize(small())).to_executorch()


def test_what_the_executor_does_not_model_is_unknown(cli, monkeypatch):
    monkeypatch.setattr(Executor, "run", raising(NotModelled("this operation")))
    arguments = saved(quantize(small())), "--target", U85
    result = cli("lower", *arguments, "--fail-on", "warning", "--select", "unverified")
    assert result.exit_code == 1 and "warning[unverified]" in result.stdout
    assert "does not model this operation" in result.stdout.splitlines()[-1]
    assert result.stdout.endswith("Verdict: unknown\n")
    assert cli("verify", *arguments).exit_code == 2


def test_a_mismatch_is_an_error_by_default_and_its_pass_can_be_left_out():
    program = quantize(small())
    finding = caught("result-mismatch", lambda: lower(program, transform_passes=[Swapping()]))
    assert (finding.introduced_by, finding.operator, finding.source.file) == (
        "Swapping",
        "sub",
        __file__,
    )
    edge = mended("result-mismatch", lambda: lower(program, transform_passes=[Swapping()]))
    inputs = program.example_inputs[0]
    assert torch.equal(simulated(edge, inputs)[0], simulated(lower(program), inputs)[0])


def test_selecting_another_rule_does_not_change_the_verdict(cli):
    saved(quantized(lambda m, x: x[:, 1:] - x[:, :-1], (1, 8, 4, 6), target=U55))
    result = cli("verify", "model.pt2", "--target", U55, "--select", "float-io")
    assert result.exit_code == 1 and result.stdout.endswith("Verdict: differs\n")


def test_a_pass_whose_result_raises_differs():
    class Reaching(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            if op == ops.edge.aten.index_select.default:
                index = super().call_operator(ops.edge.aten.add.Scalar, (args[2], 99), {}, meta)
                args = (*args[:2], index)
            return super().call_operator(op, args, kwargs, meta)

    program = export(lambda m, x, at: x.index_select(0, at), (4, 3), torch.tensor([1, 2]))
    finding = caught("result-mismatch", lambda: to_edge(program).transform([Reaching()]))
    assert finding.introduced_by == "Reaching" and "raises" in finding.message


def test_a_goal_without_a_float_model_is_not_passed(cli):
    result = cli("lower", saved(quantize(small())), "--target", U85, "--min-sqnr", "99")
    assert result.exit_code == 1 and "min-sqnr cannot be measured" in result.stdout
    assert not Path("model.pte").exists()


def test_a_resize_that_drifts_is_an_error(cli):
    program = quantized(
        lambda m, x: nn.functional.interpolate(x, scale_factor=1.7, mode="bilinear"), (1, 4, 8, 8)
    )
    with pytest.raises(graphlint.LintError) as raised, graphlint.guard():
        lower(program)
    assert raised.value.report.verdict == "differs"
    assert [f.severity for f in named(raised.value.report, "resize-factor-ignored")] == ["error"]


@pytest.mark.parametrize("seed", [*range(6), 7, 9, 13, 16, 19, 20, 21, 30])
def test_a_planted_fault_is_stopped_at_its_line(seed):
    outcome = planted.judge(seed)
    assert outcome.verdict == "stopped at the right line", outcome
