"""Right models that must not be stopped, and noise that must."""

from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from lowering import U55, U85, Model, caught, export, lower, named, quantize, saved
from on_cpus import judge
from stateful import lowered
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval, move_exported_model_to_train
from torchao.quantization.pt2e.quantize_pt2e import prepare_pt2e, prepare_qat_pt2e

import graphlint

X = torch.randn(16, 1, 32, generator=torch.Generator().manual_seed(6))


def quantizer(**options):
    return EthosUQuantizer(EthosUCompileSpec(U85)).set_global(get_symmetric_quantization_config(**options))  # fmt: skip


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 6, 7, 8])
def test_generated_models_on_cpus(seed):
    """float16, dynamic int8 and scan on both back ends, and channels-last."""
    assert judge(seed).verdict.endswith(": right, and agrees")


@pytest.mark.parametrize("fix", [False, True])
@pytest.mark.parametrize("dropout", [nn.Dropout(0.1), Model(lambda m, x: nn.functional.dropout(x, 0.1, True, True))])  # fmt: skip
def test_dropout_keeps_its_rate_across_switches(dropout, fix):
    program = torch.export.export(
        nn.Sequential(nn.Linear(32, 8), dropout, nn.Linear(8, 4)), (X[0],)
    )
    with graphlint.guard(fix=fix) as report:
        prepared = prepare_qat_pt2e(program.module(check_guards=False), quantizer(is_qat=True))
        move_exported_model_to_train(move_exported_model_to_eval(prepared))
        prepared(X[0]).sum().backward()
    (rate,) = (node.args[1] for node in prepared.graph.nodes if "dropout" in str(node.target))
    assert (rate, named(report, "mode-switch-resets")[0].fixed) == (0.1 if fix else 0.5, fix)


@pytest.mark.parametrize(
    "pool", [nn.MaxPool2d(2, 2, dilation=2), nn.MaxPool2d(3, 1, dilation=(1, 3))]
)
def test_a_limit_of_torchs_kernel_is_no_fault_of_a_pass(pool):
    pte, report = lowered(nn.Sequential(nn.Conv2d(4, 4, 1), pool), torch.randn(2, 1, 4, 12, 12), "cortex-m")  # fmt: skip
    assert pte and report.links["edge"].outcome == "agrees" and report.accuracy.sqnr > 30


@pytest.mark.parametrize("value", [0.0, float("inf"), float("nan")])
def test_a_scripts_calibration_on_zeros_or_inf_is_named(value):
    program, x = export(lambda m, x: m.fc(x), (1, 32), fc=nn.Linear(32, 4)), X[0] * bool(value)
    x[0, 0] = value
    with pytest.raises(graphlint.LintError, match="calibration gave"), graphlint.guard():
        quantize(program, runs=[(x,)])


def test_calibration_on_another_device_is_left_alone():
    """The lazy device stands for CUDA: NumPy cannot read its tensors either."""
    from torchao.quantization.pt2e import HistogramObserver

    pytest.importorskip("torch._lazy.ts_backend").init()
    observer = HistogramObserver()
    observer(X)
    wanted = observer._non_linear_param_search()
    module = export(lambda m, x: m.fc(x), (1, 32), fc=nn.Linear(32, 4)).module(check_guards=False)
    with graphlint.guard() as report:
        got = observer.to("lazy")._non_linear_param_search()
        prepare_pt2e(module.to("lazy"), quantizer())
    assert list(map(float, got)) == pytest.approx(list(map(float, wanted)))
    assert "lazy" in report.unchecked["quantization"]


@pytest.mark.parametrize(
    "layer, shape", [(nn.Conv2d(4, 4, 1), (1, 4, 32, 32)), (nn.Tanh(), (1, 4096))]
)
def test_a_budget_counts_no_floats_that_a_fix_removes(layer, shape):
    calls, fixing = torch.randn(2, *shape), {"fix": True, "unsafe_fixes": True}
    needed = lowered(layer, calls, U55, **fixing)[1].memory.sram
    pte, report = lowered(layer, calls, U55, sram_budget=needed, **fixing)
    assert pte and report.memory.sram <= needed, report


def drowned(m, x):
    """A small signal beside a large one, in one tensor."""
    return m.fc((x * m.gain)[:, 1:])


def noisy(gain=600.0):
    return Model(
        drowned, fc=nn.Linear(31, 8, bias=False), gain=torch.tensor([gain] + [1.0] * 31)
    ).eval()


def test_noise_is_not_written_and_the_last_line_says_so(cli):
    saved(torch.export.export(noisy(), (X[0],)))
    np.save("x.npy", X)
    Path("model.pte").write_text("old")
    words = "lower", "model.pt2", "--target", U85, "--calibrate", "x.npy", "--fix"
    result = cli(*words)
    assert result.exit_code == 1 and "mostly noise" in result.stdout and "16x8" in result.stdout
    assert " dB. Verdict: agrees, but with 1 error. Nothing was written." in result.stdout.splitlines()[-1]  # fmt: skip
    assert Path("model.pte").read_text() == "old" and "still the old file" in result.stdout
    assert cli(*words, "--min-sqnr", -20).exit_code == 0
    assert cli("accuracy", "model.pt2", "model.pte", "--inputs", "x.npy").exit_code == 1


def test_noise_stops_a_script_too():
    program = torch.export.export(noisy(), (X[0],))
    caught("accuracy-loss", lambda: lower(quantize(program, runs=zip(X))).to_executorch())


@pytest.mark.parametrize("goal", [None, 70])
def test_a_repair_that_misses_its_goal_keeps_its_best(goal):
    """Without a goal of the user's it is 20 dB, which int16 cannot reach beside a value this large."""
    model = noisy() if goal else Model(lambda m, x: (x + 25_000) - 25_000)
    pte, report = lowered(model, X, fix=True, unsafe_fixes=True, min_sqnr=goal)
    (repair,) = (finding for finding in named(report, "accuracy-loss") if "goal" in finding.notes)
    assert "out of reach" in repair.notes["goal"] and report.accuracy.sqnr > 8, report
    assert (pte is None) == bool(goal), report


PICKS = {
    "topk": lambda m, x: m.boxes(x).reshape(-1, 4)[m.scores(x)[0].topk(20).indices],
    "values": lambda m, x: [(best := m.scores(x).topk(20)).values, m.boxes(x).gather(1, best.indices)],
    "argmin": lambda m, x: m.boxes(x).gather(1, m.scores(x).abs().argmin(1, keepdim=True)),
}  # fmt: skip


@pytest.mark.parametrize("pick", PICKS)
def test_picks_are_judged_by_their_scores(pick):
    model = Model(PICKS[pick], scores=nn.Linear(32, 2000), boxes=nn.Linear(32, 8000)).eval()
    pte, report = lowered(model, X[:8], U55)
    assert pte and report.accuracy.sqnr > 25 and not named(report, "accuracy-loss"), report
    assert graphlint.accuracy(model, pte, list(X[:8]), jobs=1).accuracy.sqnr > 25


def test_picks_from_noise_are_noise():
    model = Model(lambda m, x: m.inner(x).topk(2).indices, inner=noisy())
    pte, report = lowered(model, X)
    assert pte is None and "a ranking" in report.errors[0].message


DECISIONS = {
    "a threshold": lambda m, x: m.inner(x) > 0,
    "a cast": lambda m, x: (m.inner(x) * 10).to(torch.int32),
    "beside a float": lambda m, x: (((y := m.inner(x)) > 0) & (y < 1), x.tanh()),
}


@pytest.mark.parametrize("decision", DECISIONS)
def test_decisions_are_judged_by_their_scores(decision):
    pte, report = lowered(Model(DECISIONS[decision], inner=noisy()), X)
    assert pte is None and "mostly noise" in report.errors[0].message
    pte, report = lowered(Model(DECISIONS[decision], inner=noisy(1.0)), X, min_sqnr=25)
    assert pte and report.accuracy.sqnr > 25, report
