"""The search for the cheapest quantization that reaches a goal, judged on the file by plain loops."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from lowering import U55, U85, caught, count, export, lower, named, outputs, quantize, saved
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import graphlint
from graphlint.analysis.quantization import grid_of
from graphlint.formats.pte import read_pte
from graphlint.toolchain.fx.reader import mirror_of

LOWER = "lower", "float.pt2", "--calibrate", "seen.npy", "--fix", "--target", U55


def with_an_offset(last=lambda y: y):
    """One tensor is a small signal on a large offset, which no range and no bias mends."""
    torch.manual_seed(0)
    parts = {"first": nn.Linear(16, 64), "up": nn.Linear(64, 32), "down": nn.Linear(32, 6)}

    def function(m, x):
        for _ in range(6):
            x = x + x.tanh()
        hidden = m.up(m.first(x / 4).tanh()) + 40
        return last(m.down(hidden - 40))

    return export(function, (16, 16), **parts)


def on_file(program, calls):
    simulator = graphlint.Simulator("float.pte")
    wanted = torch.cat([outputs(program, x)[0] for x in calls]).detach().numpy()
    return wanted, np.concatenate([simulator.run(x.numpy())[0] for x in calls])


def decibels(wanted, got):
    return 20 * np.log10(np.linalg.norm(wanted) / np.linalg.norm(wanted - got))


def lowered(cli, *options):
    result = cli(*LOWER, *options, "--output-format", "json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["files"][0]


@pytest.fixture
def program(cli):
    saved(own := with_an_offset(), "float.pt2")
    np.save("seen.npy", torch.randn(16, 16, 16))
    return own


def test_the_file_reaches_the_goal_for_less_than_16x8_and_its_flags_give_it_again(cli, program):
    report = lowered(cli, "--min-sqnr", "30")
    (chosen,) = (point for point in report["quantizations"] if point["chosen"])
    found = Path("float.pte").read_bytes()
    assert decibels(*on_file(program, torch.randn(16, 16, 16))) > 29.5
    assert report["verdict"] == "agrees"
    assert (chosen["cycles"], chosen["flash"]) == (report["after"]["cycles"], len(found))
    assert chosen["sqnr"] == report["accuracy"]["sqnr"] and report["accuracy"]["shipped"]
    assert chosen["cycles"] < lowered(cli, "--quantize", "16x8")["after"]["cycles"]
    assert not lowered(cli, *chosen["flags"].split())["quantizations"]
    assert Path("float.pte").read_bytes() == found


def test_the_points_are_a_table_and_a_plot(cli, program):
    page = cli(*LOWER, "--min-sqnr", "30", "--output-format", "html").stdout
    assert page.count('<circle class="chosen"') == 1 and "16x8: " in page
    assert all(head in page for head in (" dB", " cycles", " SRAM", " flash"))


def test_what_costs_no_cycles_comes_first(cli):
    layer = nn.Linear(64, 16)
    layer.weight.data[:, 0] = 6
    saved(export(lambda m, x: m.fc(x), (32, 64), fc=layer), "float.pt2")
    np.save("seen.npy", (torch.rand(12, 32, 64) + 2) * (torch.arange(64) > 0))
    plain = lowered(cli)
    tuned = lowered(cli, "--min-sqnr", str(round(plain["accuracy"]["sqnr"]) + 6))
    assert not any("--int16" in point["flags"] for point in tuned["quantizations"])
    assert tuned["after"]["cycles"] <= plain["after"]["cycles"]


def test_a_goal_for_top_1(cli, program):
    test = torch.randn(12, 16, 16)
    labels = torch.cat([outputs(program, x)[0] for x in test]).argmax(1).numpy()
    np.save("test.npy", test), np.save("labels.npy", labels)
    options = "--inputs", "test.npy", "--labels", "labels.npy"
    assert lowered(cli, *options, "--ignore", "accuracy-loss")["scores"]["top1"][1] < 0.95
    report = lowered(cli, *options, "--max-drop", "3%")
    top1 = (on_file(program, test)[1].argmax(1) == labels).mean()
    assert report["scores"]["top1"] == [1, top1] and top1 >= 0.97
    unfixed = cli(*(word for word in LOWER if word != "--fix"), *options, "--max-drop", "3%")
    assert unfixed.exit_code == 1 and "top-1 falls from 100.00%" in unfixed.stdout


def test_a_goal_for_a_metric_in_the_guard():
    program, test = with_an_offset(), list(torch.randn(4, 16, 16))
    targets = [outputs(program, x)[0].detach().numpy() for x in test]
    judged = {"inputs": test, "labels": targets, "metric": lambda got, y: -abs(got[0] - y).mean()}

    def lowering():
        return lower(quantize(program, runs=[(x,) for x in torch.randn(8, 16, 16)])).to_executorch()

    assert (
        "your metric falls" in caught("accuracy-loss", lowering, max_drop=0.003, **judged).message
    )
    with graphlint.guard(fix=True, max_drop=0.003, **judged) as report:
        simulator = graphlint.Simulator(lowering().buffer)
    error = np.mean([abs(simulator.run(x.numpy())[0] - y).mean() for x, y in zip(test, targets)])
    assert error <= 0.003 and report.scores.metric == pytest.approx((0, -error), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--labels seen.npy", "give it with --inputs"),
        ("--max-drop 1%", "max-drop cannot be measured"),
        ("--max-drop much", "expected points"),
        ("--inputs seen.npy --metric absent.py:score", "absent.py:score: the metric does not load"),
        ("--inputs seen.npy --metric math:sqrt", "the metric fails on call 1"),
        ("--tune bias", "choose from biases"),
    ],
)
def test_bad_options_are_named(cli, program, options, words):
    result = cli(*LOWER, *options.split())
    assert result.exit_code and words in result.output and not Path("float.pte").exists()


class Wide(nn.Module):
    """Its tensor spans twelve decades, and each of them matters."""

    def forward(self, x):
        return (x * 14).exp().log()


def beyond_integers():
    parts = {"wide": Wide(), "fc": nn.Linear(16, 16)}
    return export(lambda m, x: m.fc(m.wide(x.tanh())), (16, 16), **parts)


def test_a_module_that_no_integer_can_hold_stays_in_float(cli):
    saved(program := beyond_integers(), "float.pt2")
    np.save("seen.npy", torch.randn(8, 16, 16))
    report = lowered(cli, "--min-sqnr", "30")
    (flags,) = (point["flags"] for point in report["quantizations"] if point["chosen"])
    found = Path("float.pte").read_bytes()
    assert "--keep-float wide" in flags and decibels(*on_file(program, torch.randn(4, 16, 16))) > 30
    result = cli(*LOWER, *flags.split(), "--unsafe-fixes", "--ignore", "float-io")
    assert "No findings" in result.stdout and Path("float.pte").read_bytes() == found


def test_keep_float_is_a_setting_of_the_guard_too():
    with graphlint.guard(keep_float=["wide", "wdie"], fix=True) as report:
        edge = lower(quantize(beyond_integers()))
    assert count(edge, "aten.exp", "aten.log") == 2 and report.accuracy.sqnr > 30
    assert [f.rule for f in report.findings if f.rule != "float-io"] == ["unmatched-override"]


@pytest.mark.parametrize("target", [U55, U85])
def test_no_product_of_two_tensors_leaves_the_npu_for_int16(target):
    program = with_an_offset(lambda y: y @ y.t())
    with graphlint.guard(fix=True, min_sqnr=22) as report:
        edge = lower(quantize(program, target, [(x,) for x in torch.randn(8, 16, 16)]), target)
    assert report.accuracy.sqnr >= 22
    assert not count(edge, "mm") and not named(report, "cpu-fallback")


def test_what_the_user_has_set_to_int8_stays_so():
    program = export(lambda m, x: (x + 40) - 40, (16, 16))
    quantizer = EthosUQuantizer(EthosUCompileSpec(U55)).set_global(
        get_symmetric_quantization_config()
    )
    quantizer.set_io(get_symmetric_quantization_config())
    with graphlint.guard(fix=True, min_sqnr=33) as report:
        prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
        prepared(*program.example_inputs[0])
        graph = mirror_of(convert_pt2e(prepared))
    types = [grid_of(node).dtype for node in graph.nodes if node.op == "quantize"]
    assert (types[0], types[-1]) == ("int8", "int8") and "int16" in types
    assert "inputs and outputs" not in named(report, "accuracy-loss")[0].notes


def test_the_goal_is_held_to_the_test_inputs(cli, program):
    np.save("loud.npy", 30 * torch.randn(4, 16, 16))
    assert lowered(cli, "--min-sqnr", "14")["accuracy"]["calls"] == 16
    result = cli(*LOWER, "--inputs", "loud.npy", "--min-sqnr", "14")
    assert result.exit_code == 1 and "over 4 calls" in result.stdout


def test_a_budget_rules_out_what_breaks_it(cli, program):
    (wide,) = (
        p for p in lowered(cli, "--min-sqnr", "30")["quantizations"] if p["flags"] == "--int16 all"
    )
    report = lowered(cli, "--min-sqnr", "30", "--flash-budget", str(wide["flash"] - 1))
    assert report["memory"]["file"] < wide["flash"] and report["accuracy"]["sqnr"] >= 30


def test_the_keyword_example_is_one_delegate_from_the_waveform_on(cli):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "keywords.py"))
    sounds = torch.stack([example["spoken"](word) for word in example["WORDS"] * 3])
    model = example["trained"](sounds, torch.arange(24) % 8, steps=20)
    saved(program := torch.export.export(model, (sounds[:1].clone(),)), "float.pt2")
    np.save("seen.npy", sounds[:16])
    lowered(cli, "--tune", "ranges", "--int16", "sound..unsqueeze")
    (method,) = (m for m in read_pte(Path("float.pte").read_bytes()) if m.name == "forward")
    assert len(method.plan.delegates) == 1 and all("quantize" in k for k in method.plan.kernels)
    assert decibels(*on_file(program, sounds[16:].split(1))) > 20
