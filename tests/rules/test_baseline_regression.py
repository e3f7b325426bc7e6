import json
from pathlib import Path

import numpy as np
import pytest
import torch
from lowering import U55, U85, export, lower, quantized, saved
from programs import BASELINE_VERSION_1
from torch import nn

KNOWN = "--baseline", "known.json"
JSON = "--output-format", "json"


def findings(result):
    return json.loads(result.stdout)["findings"]


def stored():
    return json.loads(Path("known.json").read_text())


def convolution(width=8, pixels=8):
    return quantized(lambda m, x: m.c(x), (1, 3, pixels, pixels), c=nn.Conv2d(3, width, 3))


def test_a_slower_model_fails_against_a_baseline_of_version_1(cli):
    saved(quantized(lambda m, x: x.sigmoid(), (8, 64)))
    Path("known.json").write_text(json.dumps(BASELINE_VERSION_1))
    for command in (["check"], ["lower", "model.pt2"]):
        found = findings(cli(*command, "--target", U85, *KNOWN, *JSON))
        assert [(f["rule"], f["operator"]) for f in found] == [("baseline-regression", "cycles")]


def test_version_1_fails_for_nothing_that_it_lacks_and_opens_whole(cli):
    saved(convolution())
    (report,) = json.loads(cli("check", "--target", U85, *JSON).stdout)["files"]
    assert report["memory"]["sram"] > 1.1 * report["after"]["sram"]
    old = BASELINE_VERSION_1["models"]["model.pt2"] | {k: report["after"][k] for k in ("cycles", "sram")}  # fmt: skip

    def status(**figures):
        Path("known.json").write_text(json.dumps({"version": 1, "models": {"model.pt2": old | figures}}))  # fmt: skip
        return cli("check", "--target", U85, *KNOWN, "--select", "float-io,baseline-regression", "--fail-on", "warning").exit_code  # fmt: skip

    assert (status(sram=old["sram"] // 2), status()) == (1, 0)
    # An update for another file writes version 2, and loses nothing of this one.
    cli("check", saved(convolution(), "other.pt2"), *KNOWN, "--update-baseline")
    assert stored()["version"] == 2
    assert stored()["models"]["model.pt2"] == {
        "figures": {"cycles": old["cycles"], "npu_sram": old["sram"]}, "findings": old["findings"],
    }  # fmt: skip


def test_a_configured_model_no_longer_has_what_its_float_file_was_forgiven(cli):
    saved(export(lambda m, x: x.sigmoid(), (8, 64)))
    cli("check", "--target", U85, *KNOWN, "--update-baseline")
    assert "nothing-delegated" in Path("known.json").read_text()
    np.save("calls.npy", torch.randn(8, 64))
    Path("graphlint.toml").write_text('[[model]]\npath = "model.pt2"\ncalibrate = "calls.npy"')
    assert cli("check", "--target", U85, *KNOWN).exit_code == 0
    assert "test `inputs`" in cli("check", "--target", U85, *KNOWN, "--update-baseline").stdout
    assert "nothing-delegated" not in Path("known.json").read_text()


def test_each_figure_has_its_margin(cli):
    saved(export(lambda m, x: m.fc(x), (1, 8), fc=nn.Linear(8, 4)))
    np.save("calls.npy", torch.randn(8, 8)), np.savetxt("labels.txt", np.arange(8) % 4)
    table = f'target = "{U55}"\nbaseline = "known.json"\n[[model]]\npath = "model.pt2"\ncalibrate = "calls.npy"\n'  # fmt: skip
    table += 'inputs = "calls.npy"\nlabels = "labels.txt"\n'
    Path("graphlint.toml").write_text(table)
    cli("check", "--update-baseline")
    document = stored()
    now = document["builds"]["model.pte"]["figures"]

    def worse(margins, **accepted):
        document["builds"]["model.pte"]["figures"] = now | accepted
        Path("known.json").write_text(json.dumps(document))
        Path("graphlint.toml").write_text(table + margins)
        return [
            set(found["notes"]) - {"help", "new calls"} for found in findings(cli("check", *JSON))
        ]

    near = {key: now[key] / 1.015 for key in ("cycles", "sram", "flash")} | {"macs": 1}
    assert not worse("", **near, sqnr=now["sqnr"] + 3, top1=now["top1"] + 0.01, proved=now["proved"] + 0.02)  # fmt: skip
    far = {key: now[key] / 1.05 for key in ("cycles", "sram", "flash")}
    far |= {"sqnr": now["sqnr"] + 4, "top1": now["top1"] + 0.05, "proved": now["proved"] + 0.05, "cpu_operators": 1}  # fmt: skip
    assert worse("", **far) == [{"cycles", "SRAM", "flash", "accuracy", "top-1", "proved", "CPU operators"}]  # fmt: skip
    wide = "".join(
        f'{key}-margin = "6%"\n' for key in ("cycles", "sram", "flash", "top1", "proved")
    )
    assert not worse(f'{wide}sqnr-margin = "4 dB"\ncpu-margin = 1', **far)
    assert worse("", metric=0.5) == [{"metric"}]


def test_a_compiled_file_is_held_to_what_its_bytes_say(cli):
    def status(*shape):
        Path("m.pte").write_bytes(lower(convolution(*shape)).to_executorch().buffer)
        return findings(cli("check", *KNOWN, *JSON, *["--update-baseline"] * (not shape)))

    assert status() == status(8) == []
    (wider,) = status(32)
    assert {"MACs", "bytes moved", "SRAM", "flash", "interface"} <= set(wider["notes"])
    assert "cycles" not in stored()["models"]["m.pte"]["figures"]


def test_a_file_from_lower_has_its_cycles(cli):
    (report,) = json.loads(cli("lower", saved(convolution()), "--target", U85, *JSON).stdout)[
        "files"
    ]
    cli("check", "model.pte", *KNOWN, "--update-baseline")
    figures = stored()["models"]["model.pte"]["figures"]
    assert figures["cycles"] == report["after"]["cycles"] and figures["sram"] == report["memory"]["sram"]  # fmt: skip
    assert figures["flash"] == Path("model.pte").stat().st_size


def test_an_unfixed_model_and_its_build_have_their_own_figures(cli):
    options = saved(convolution(pixels=32)), "--target", U85, *KNOWN
    cli("check", *options, "--update-baseline")
    result = cli("lower", *options, "--unsafe-fixes")
    assert result.exit_code == 0 and "stale" not in result.stdout
    assert cli("lower", *options, "--unsafe-fixes", "--update-baseline").exit_code == 0
    assert cli("check", *options, "--fail-on", "warning").exit_code == 0
    # Other weights give other scales.
    saved(convolution(pixels=32))
    assert cli("lower", *options, "--unsafe-fixes").exit_code == 0
    shipped, result = Path("model.pte").read_bytes(), cli("lower", *options)
    assert result.exit_code == 1 and "is now float32" in result.stdout
    assert Path("model.pte").read_bytes() == shipped


@pytest.mark.parametrize(
    ("program", "severity", "status"),
    [
        (lambda: export(lambda m, x: x.sigmoid(), (8, 64)), "", 1),
        (lambda: quantized(lambda m, x: x.tanh().atan2(x), (8, 64)), "cpu-fallback", 0),
        (lambda: quantized(lambda m, x: torch.where(x > 0.2, x.sigmoid(), x) * x, (1, 4)), "select-of-table", 1),
    ],
    ids=["a float model", "a warning that was raised", "no file"],
)  # fmt: skip
def test_an_update_accepts_no_failed_build(program, severity, status, cli):
    saved(program())
    raised = f'severity.{severity} = "error"' * bool(severity)
    Path("graphlint.toml").write_text(f'target = "{U85}"\n{raised}\n[[model]]\npath = "model.pt2"')
    assert cli("check", *KNOWN, "--update-baseline").exit_code == status
    assert cli("check", *KNOWN).exit_code == status


def test_more_work_fails_on_a_back_end_that_nothing_prices(cli):
    def result(stride, *options):
        program = export(lambda m, x: m.c(x).mean((2, 3), keepdim=True), (1, 3, 16, 16), c=nn.Conv2d(3, 4, 3, stride))  # fmt: skip
        return findings(
            cli("check", saved(program), "--target", "xnnpack", *KNOWN, *JSON, *options)
        )

    assert result(4, "--update-baseline") == []
    (finding,) = result(1)
    assert "does more work" in finding["message"] and finding["source"]["module"] == "c"


def test_far_worse_calibration_is_one_finding_with_its_causes(cli):
    saved(export(lambda m, x: m.b(m.a(x).relu()), (1, 16), a=nn.Linear(16, 16), b=nn.Linear(16, 4)))
    np.save("test.npy", calls := torch.randn(16, 16)), np.save("calls.npy", calls)
    options = "lower", "model.pt2", "--target", U55, "--calibrate", "calls.npy", "--inputs", "test.npy", *KNOWN  # fmt: skip
    assert "test inputs" not in cli(*options, "--update-baseline").stdout
    np.save("calls.npy", calls * 0.06)
    result = json.loads(cli(*options, *JSON).stdout)
    (finding,) = result["findings"]
    assert "less accurate" in finding["message"] and "dB" in finding["notes"]["cause"]
    assert "and the test inputs" in " ".join(result["files"][0]["remarks"])
