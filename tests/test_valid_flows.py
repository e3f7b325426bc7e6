"""Work that is right must pass the guard, and a fault of the machine is no fault of the model."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import flows
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.exir import to_edge
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from lowering import U85, export, lower, named, quantized, saved, tosa_capture
from programs import wasteful
from torch import nn

import graphlint
from graphlint.formats.tosa import read_tosa

COMMAND = Path(sys.executable).with_name("graphlint")


@pytest.mark.parametrize("name", flows.FLOWS)
def test_a_valid_flow_has_no_error_fixed_or_not(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with graphlint.guard(fix=name not in flows.ONCE_STOPPED) as report:
        flows.FLOWS[name]()
    assert report.stages
    assert not [
        f
        for f in report.findings
        if f.severity == "error" or f.rule in ("rule-crash", "training-mode")
    ]


def test_the_files_of_arms_compiler_are_all_read_and_only_the_truth_is_told(cli, monkeypatch):
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    assert cli("run", "--fix", "-m", *flows.compiler_command()).exit_code == 0
    report = json.loads(cli("check", "--output-format", "json").stdout)
    assert {Path(file["path"]).suffix for file in report["files"]} >= {".bpte", ".bin", ".tosa"}
    assert {finding["rule"] for finding in report["findings"]} <= {"float-io"}
    (bundle,) = Path().rglob("*.bpte")
    assert "scale" in cli("inspect", bundle).stdout
    assert "match the expected" in cli("simulate", bundle, "--tolerance", "0.05").stdout


@torch.library.custom_op("graphlint_tests::parts", mutates_args=())
def parts(x: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
    return x + 1, [x + 2, x + 3]


parts.register_fake(lambda x: (x + 1, [x + 2, x + 3]))


def test_an_operator_that_gives_a_tensor_and_a_list(tmp_path):
    program = export(lambda m, x: (both := parts(x))[0] + both[1][1], (2,))
    assert not graphlint.check(saved(program, tmp_path / "m.pt2")).findings


def test_integer_inputs_and_outputs_after_lowering_withdraw_float_io():
    with graphlint.guard() as report:
        edge = lower(quantized(lambda m, x: x.tanh(), (64, 64)))
        assert named(report, "float-io")
        edge.transform([QuantizeInputs(edge, [0]), QuantizeOutputs(edge, [0])]).to_executorch()
    assert not report.findings


def test_the_function_to_backend_is_covered():
    with graphlint.guard() as report:
        edge = to_edge(export(lambda m, x: x.tanh(), (1, 4))).exported_program()
        to_backend(edge, EthosUPartitioner(EthosUCompileSpec(U85)))
    assert named(report, "nothing-delegated")


def test_a_fix_keeps_debug_locations(tmp_path):
    spec = EthosUCompileSpec(U85)
    spec.dump_intermediate_artifacts_to(str(tmp_path))
    spec.dump_debug_info(spec.DebugMode.TOSA)
    with graphlint.guard(fix=True, optimize="cycles") as report, tosa_capture() as sources:
        lower(
            quantized(lambda m, x: x.amax(-1), (1, 3, 37, 37)), partitioner=EthosUPartitioner(spec)
        )
    assert report.after.cycles < report.before.cycles
    assert any("amax" in node.marks.location for node in read_tosa(*sources.values()).nodes)


@pytest.mark.parametrize(
    "options", [("--memory-mode", "Shared_Sramm"), ("--vela-config", "bad.ini")]
)
def test_bad_settings_for_vela_are_no_finding(options, cli):
    Path("bad.ini").write_text("nothing of use")
    result = cli(
        "check", saved(quantized(lambda m, x: x.tanh(), (1, 4))), "--target", U85, *options
    )
    assert result.exit_code == 2
    assert options[1] in result.stderr and "vela-crash" not in result.stdout


def test_a_limit_on_file_sizes_is_no_finding(tmp_path):
    path = saved(
        quantized(lambda m, x: m.fc(x), (1, 400), fc=nn.Linear(400, 400)), tmp_path / "m.pt2"
    )
    result = subprocess.run(
        [COMMAND, "check", path, "--target", U85], capture_output=True, text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5)),
    )  # fmt: skip
    assert result.returncode == 2 and "too large" in result.stderr


def test_a_full_or_narrow_standard_output(tmp_path):
    path = saved(wasteful(), tmp_path / "\N{SNOWMAN}.pt2")
    narrow = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert b"\\u2603" in subprocess.check_output([COMMAND, "check", path], env=narrow)
    with open("/dev/full", "w") as full:
        result = subprocess.run([COMMAND, "check", path], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr.count(b"\n")) == (2, 1)


def test_a_model_in_another_folder_has_that_folders_configuration(cli, monkeypatch):
    Path("a").mkdir(), Path("b").mkdir()
    Path("a/graphlint.toml").write_text('ignore = ["redundant-transpose"]')
    saved(wasteful(), "b/m.pt2")
    monkeypatch.chdir("a")
    assert "redundant-transpose" in cli("check", "../b/m.pt2").stdout


def test_a_folder_that_cannot_be_read_is_named(cli):
    # Even root cannot list a folder whose path is too long.
    with pytest.MonkeyPatch.context() as inner:
        for _ in range(17):
            Path(name := "d" * 250).mkdir()
            inner.chdir(name)
    result = cli("check")
    assert result.exit_code == 2 and "too long" in result.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can own another's file by replacing it")
def test_a_fixed_file_keeps_its_owner(cli):
    os.chown(path := saved(wasteful()), 1234, 5678)
    assert "Fixed 1" in cli("check", path, "--fix").stdout
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)
