"""The dB in a report is the `.pte`'s, as a plain loop over `Simulator` finds it."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from lowering import U55, U85, Model, export, lower, named, outputs, quantize, saved
from stateful import gru, lowered
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

import graphlint

X = torch.randn(40, 1, 8) * torch.linspace(0.2, 3, 40)[:, None, None]


def decibels(wanted, got):
    wanted, got = np.array(wanted, float), np.array(got, float)
    return 10 * np.log10((wanted**2).sum() / ((wanted - got) ** 2).sum())


def plain_loop(model, pte, frames):
    simulator, model = graphlint.Simulator(pte), copy.deepcopy(model)
    with torch.no_grad():
        return [model(x).numpy() for x in frames], [simulator.run(x)[0] for x in frames]


def classifier():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 6)).eval()


def test_every_call_of_calibration_counts():
    pte, report = lowered(model := classifier(), X)
    assert (report.accuracy.shipped, report.accuracy.calls) == (True, 40)
    assert report.accuracy.sqnr == pytest.approx(decibels(*plain_loop(model, pte, X)), abs=0.01)


def test_with_state_the_worst_stretch_counts_and_is_plotted():
    frames, model = torch.randn(100, 1, 4) * torch.linspace(3, 0.02, 100)[:, None, None], gru()
    pte, report = lowered(model, frames, fix=True, drawings=True)
    wanted, got = plain_loop(model, pte, frames)
    levels = [decibels(wanted[at : at + 25], got[at : at + 25]) for at in range(0, 100, 25)]
    assert report.accuracy.sqnr == pytest.approx(min(levels), abs=0.01)
    assert report.accuracy.stretch[0] == 1 + 25 * np.argmin(levels)
    assert len(report._drawings["accuracy in time"]) == 100
    pte, report = lowered(model, frames, min_sqnr=(min(levels) + max(levels)) / 2)
    assert pte is None and [error.rule for error in report.errors] == ["accuracy-loss"]


def test_a_fix_calibrates_on_the_late_loud_call_too():
    frames = torch.randn(80, 1, 8) * 5e-4
    frames[-1] *= 8
    model = nn.Linear(8, 8, bias=False)
    with graphlint.guard(fix=True) as report:
        fixed = quantize(torch.export.export(model, (frames[0],)), runs=zip(frames), bits=16)
    assert named(report, "scale-at-minimum")[0].fixed
    assert decibels(model(frames[-1]).detach(), outputs(fixed, frames[-1])[0]) > 35


def test_training_is_measured_against_the_trained_model():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten())
    batches, quantizer = torch.randn(6, 4, 2, 6, 6), EthosUQuantizer(EthosUCompileSpec(U85))
    quantizer.set_global(get_symmetric_quantization_config(is_qat=True))

    def trained(**options):
        with graphlint.guard(**options) as report:
            module = torch.export.export(copy.deepcopy(model), (batches[0],)).module(
                check_guards=False
            )
            prepared = prepare_qat_pt2e(module, quantizer)
            for batch in batches:
                prepared(batch)
            reference = copy.deepcopy(prepared)
            program = torch.export.export(convert_pt2e(prepared), (batches[0],))
            pte = lower(program).to_executorch().buffer
        return report, decibels(*plain_loop(reference, pte, batches))

    (report, measured) = trained(min_sqnr=60, severity={"accuracy-loss": "warning"})
    assert report.accuracy.sqnr == pytest.approx(measured, abs=0.5)
    assert "below the 60 dB" in named(report, "accuracy-loss")[0].message


def test_images_that_a_fix_makes_nhwc_are_measured_as_the_same_images():
    images, model = torch.randn(3, 1, 16, 16, 16), nn.Conv2d(16, 16, 3, padding=1)
    _, report = lowered(model, images, fix=True, unsafe_fixes=True)
    assert [finding.fixed for finding in named(report, "boundary-transpose")] == [True, True]
    assert report.accuracy.shipped and report.accuracy.sqnr > 30


def test_a_transpose_at_the_boundary_is_told_once():
    _, report = lowered(nn.Conv2d(16, 16, 3, padding=1), torch.randn(1, 1, 16, 16, 16))
    told = [finding.rule for finding in report.findings if "transpose" in finding.rule]
    assert told == ["boundary-transpose"]


def test_branches_are_measured():
    def step(m, x):
        return torch.cond(x.sum() > 0, lambda v: v.tanh(), lambda v: v.sigmoid(), (m.fc(x),))

    pte, report = lowered(model := Model(step, fc=nn.Linear(8, 8)), X[:8], U55)
    assert report.accuracy.sqnr == pytest.approx(decibels(*plain_loop(model, pte, X[:8])), abs=0.01)


def test_the_commands_take_floats_for_a_file_with_integer_ends(cli):
    saved(torch.export.export(model := classifier(), (X[0],)))
    scores = model(X).detach().numpy()
    np.save("x.npy", X), np.save("y.npy", scores)
    Path("labels.txt").write_text(
        "# classes\r\n" + "\r\n".join(map(str, scores.argmax(-1).ravel()))
    )
    cli("lower", "model.pt2", "--calibrate", "x.npy", "--target", U55, "--unsafe-fixes")
    assert "int8[1, 8]  scale" in cli("inspect", "model.pte").stdout

    options = "--inputs", "x.npy", "--expect", "y.npy", "-o", "out.npz", "--tolerance"
    assert [cli("simulate", "model.pte", *options, t).exit_code for t in (1e-4, 0.1)] == [1, 0]
    got = np.load("out.npz")["arr_0"]
    options = "--inputs", "x.npy", "--labels", "labels.txt", "--output-format", "json"
    (told,) = json.loads(cli("accuracy", "model.pt2", "model.pte", *options).stdout)["files"]
    changed = np.flatnonzero(got.argmax(-1) != scores.argmax(-1))
    assert told["accuracy"]["sqnr"] == pytest.approx(decibels(scores, got), abs=0.01)
    assert told["scores"]["top1"] == [1, 1 - len(changed) / 40]
    assert [entry[0] for entry in told["scores"]["changed"]] == list(changed)

    report = graphlint.accuracy(model, "model.pte", iter(X), metric=lambda out, _: out[0].max())
    assert report.scores.metric == pytest.approx((scores.max(-1).mean(), got.max(-1).mean()))
    Path("labels.txt").write_text("1\n2\n")
    assert "labels run out" in cli("accuracy", "model.pt2", "model.pte", *options).stderr
    assert cli("lower", "model.pt2", "--target", U55, "-o", "m.tosa").exit_code == 2


def test_reset_state_and_intermediates():
    pte, _ = lowered(gru(), frames := torch.randn(4, 1, 4), "portable", fix=True)
    first = (simulator := graphlint.Simulator(pte)).run(frames[0])
    assert set(simulator.state()) == {"ring", "h"} and simulator.state()["h"].any()
    simulator.reset()
    assert np.array_equal(simulator.run(frames[0]), first)

    program = quantize(torch.export.export(model := classifier(), (X[20],)))
    simulator = graphlint.Simulator(lower(program).to_executorch().buffer)
    assert list(simulator.intermediates(X[20]))[1] == "1 delegate"
    last = simulator.intermediates(X[20], source=program)["2"]
    assert np.corrcoef(last.ravel(), model(X[20]).detach().ravel())[0, 1] > 0.999


def test_a_view_that_no_schema_shows_keeps_its_value_through_the_fix():
    def step(m, x):
        view = torch.einsum("ij->ji", m.h)
        m.h.mul_(0.5).add_(x)
        return view + 1

    program = export(step, (3, 3), h=torch.ones(3, 3))
    fixed = graphlint.fix(program)
    assert named(fixed.report, "state-lost-in-quantization")[0].fixed
    wanted = Model(step, h=torch.ones(3, 3))(*program.example_inputs[0])
    assert torch.equal(outputs(fixed.program)[0], wanted)


@pytest.mark.parametrize(
    ("step", "target"),
    [
        (lambda m, x: nn.functional.mish(x + 1, inplace=True), U85),
        (lambda m, x: torch.rot90(x.tanh(), 1, (2, 3)).sigmoid(), U85),
        (lambda m, x: torch.rot90(x.tanh(), -1, (1, 3)).sigmoid(), U55),
        (lambda m, x: x.tanh()[:, 1:, :, ::2][:, :, 1:, 1:].sigmoid(), U55),
        (lambda m, x: x.tanh().amin(0), U55),
    ],
)
def test_reported_spellings_end_on_the_npu_and_agree(step, target):
    program = export(step, (2, 3, 4, 6))
    with graphlint.guard(
        fix=True, unsafe_fixes=True, ignore=["float-io", "boundary-transpose"]
    ) as report:
        lower(quantize(program, target), target).to_executorch()
    assert report.verdict == "agrees" and all(f.fixed for f in named(report, "cpu-fallback"))
    assert report.accuracy.sqnr > 25
