"""`graphlint diff`."""

import json
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from lowering import U55, export, saved
from programs import delay_line, wasteful
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def network(name, width):
    torch.manual_seed(0)
    layers = {"a": nn.Conv2d(3, 8, 3), "b": nn.Conv2d(8, width, 3), "c": nn.Conv2d(width, 2, 1)}
    np.save("calls.npy", torch.randn(4, 3, 12, 12))
    return saved(export(lambda m, x: m.c(m.b(m.a(x))), (1, 3, 12, 12), **layers), name)


def test_it_shows_the_interface_operators_state_and_findings(cli):
    result = cli("diff", saved(wasteful(), "a.pt2"), saved(delay_line(), "b.pt2"))
    for words in (
        "was float32[2, 4] and is now float32[2]",
        "linear: 1 -> none",
        "state      a:",
        "resolved   redundant",
        "error[missing",
    ):
        assert words in result.stdout
    assert "No change" in cli("diff", "a.pt2", "a.pt2").stdout


def test_models_and_their_files_give_the_same_figures(cli):
    models, options = (network("a.pt2", 8), network("b.pt2", 32)), ("--calibrate", "calls.npy", "--target", U55, "--unsafe-fixes")  # fmt: skip
    reports = [json.loads(cli("lower", model, *options, "--output-format", "json").stdout)["files"][0] for model in models]  # fmt: skip
    of_models = json.loads(cli("diff", *models, *options, "--output-format", "json").stdout)
    of_files = json.loads(cli("diff", "a.pte", "b.pte", "--output-format", "json").stdout)
    for side, report, name in zip(("before", "after"), reports, "ab"):
        wanted = report["after"]["cycles"], report["memory"]["sram"], Path(f"{name}.pte").stat().st_size  # fmt: skip
        for own in (of_models, of_files):
            assert tuple(own[side][key] for key in ("cycles", "sram", "flash")) == wanted
        assert round(report["accuracy"]["sqnr"], 1) == of_models[side]["sqnr"]
    assert of_models["layers"][0]["name"] == "b" and "32]" in of_files["layers"][0]["name"]
    # Each scale is a method of the file, and none of them is a row.
    text = cli("diff", "a.pte", "b.pte", "--same-interface")
    assert text.exit_code == 0 and text.stdout.count("flash") == 1 and len(text.stdout.splitlines()) < 20  # fmt: skip


def test_the_sources_macs_are_those_that_torch_counts(cli):
    def function(m, x):
        y = m.fc(m.up(m.conv(x)))
        scores = y[0] @ y[0].transpose(1, 2)
        return torch.addmm(y[0, 0], scores[0], y[0, 1]), F.scaled_dot_product_attention(
            y, y, y[..., :2]
        )

    layers = {"conv": nn.Conv2d(4, 6, 3, 2, groups=2), "up": nn.ConvTranspose2d(6, 3, 2, 2), "fc": nn.Linear(8, 5)}  # fmt: skip
    program = export(function, (1, 4, 9, 9), **layers)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        program.module()(*program.example_inputs[0])
    found = json.loads(cli("diff", saved(program), "model.pt2", "--output-format", "json").stdout)
    assert found["after"]["source_macs"] == counter.get_total_flops() // 2


def test_an_earlier_version_is_built_like_the_configured_one(cli):
    network("old.pt2", 8), network("model.pt2", 32)
    assert "there is no --calibrate" in cli("diff", "old.pt2", "model.pt2", "--target", U55).stdout
    Path("graphlint.toml").write_text(f'[[model]]\npath = "model.pt2"\ntarget = "{U55}"\ncalibrate = "calls.npy"')  # fmt: skip
    assert "cycles by layer" in cli("diff", "old.pt2", "model.pt2").stdout
    assert "MACs by layer" in cli("diff", "old.pt2", "model.pt2", "--no-lower").stdout
