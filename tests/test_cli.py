"""The commands, and what `--fix` does to files."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lowering import U85, Model, count, export, outputs, quantized, saved
from programs import (
    delay_line,
    rewritten,
    wasteful,
)
from torch import nn

import graphlint
from graphlint import atomic

ROOT = Path(__file__).resolve().parents[1]
FIELDS = {
    "rule",
    "severity",
    "stage",
    "message",
    "path",
    "nodes",
    "source",
    "introduced_by",
    "fixable",
    "fixed",
}


def test_exit_status_and_selection(cli):
    saved(wasteful(), "warns.pt2"), saved(delay_line(), "fails.pt2")
    assert cli("check", "warns.pt2").exit_code == 0
    assert cli("check", "warns.pt2", "--fail-on", "warning").exit_code == 1
    assert cli("check").exit_code == 1
    assert cli("check", ".", "--ignore", "missing-write-back").exit_code == 0
    assert "No findings" in cli("check", "--select", "partition-cycle,malformed-graph").stdout
    assert "did you mean 'partition-cycle'" in cli("check", "--select", "partition-cycles").stderr
    assert (
        "Not checked: edge, partition, delegate, tosa, runtime" in cli("check", "warns.pt2").stdout
    )


def test_the_summary_says_which_fixes_are_unsafe(cli):
    saved(wasteful(), "safe.pt2")
    saved(export(lambda m, x: torch.dropout(x, 0.5, True), (2, 4)), "unsafe.pt2")
    assert " 1 can be fixed.\n" in cli("check", "safe.pt2").stdout
    assert " 1 can be fixed with --unsafe-fixes.\n" in cli("check", "unsafe.pt2").stdout
    assert " 2 can be fixed, 1 of them with --unsafe-fixes.\n" in cli("check").stdout


def test_json_has_the_promised_fields(cli):
    report = json.loads(cli("check", saved(wasteful()), "--output-format", "json").stdout)
    (finding,) = report["findings"]
    assert report["version"] == 1
    assert finding.keys() >= FIELDS
    assert finding["source"].keys() == {"file", "line", "code", "module"}


def test_fix_keeps_weights_extra_files_and_the_calling_convention(cli):
    class Named(nn.Linear):
        def forward(self, x, *, gain):
            return {"y": super().forward(x.t().t()) * gain}

    model, x = Named(4, 4), torch.randn(2, 4)
    path = saved(torch.export.export(model, (x,), {"gain": 3}), extra_files={"labels": "cat\ndog"})
    original = path.read_bytes()
    shown = cli("check", path, "--diff")
    assert (shown.exit_code, path.read_bytes()) == (1, original)
    assert "-t_1: " in shown.stdout
    assert cli("check", path, "--fix", "-o", "out.pt2").exit_code == 0
    assert path.read_bytes() == original

    assert "Fixed 1" in cli("check", path, "--fix").stdout
    extra = {"labels": ""}
    fixed = torch.export.load(path, extra_files=extra)
    assert (extra, count(fixed, "aten.t.")) == ({"labels": "cat\ndog"}, 0)
    assert torch.equal(fixed.module()(x, gain=3)["y"], model(x, gain=3)["y"])
    once = atomic.version_of(path)
    assert "No findings" in cli("check", path, "--fix").stdout
    assert atomic.version_of(path) == once


def test_a_file_that_torch_refuses_is_repaired(cli):
    def interleave(module):
        module["graph"]["outputs"].reverse()
        module["signature"]["output_specs"].reverse()

    program = export(lambda m, x: m.h.add_(x) * 2, (2,), h=torch.zeros(2)).run_decompositions()
    path = rewritten(saved(program), interleave)
    with pytest.raises(Exception, match=r"utat|deserializ"):
        torch.export.load(path)
    assert "error[interleaved-mutation-spec]" in cli("check", path).stdout
    assert cli("check", path, "--fix").exit_code == 0
    module = torch.export.load(path).module()
    assert [module(torch.ones(2))[0].item() for _ in range(2)] == [2, 4]


def test_a_link_stays_a_link_and_a_read_only_file_is_refused(cli):
    path = saved(wasteful())
    Path("link.pt2").symlink_to(path)
    path.chmod(0o444)
    original = path.read_bytes()
    assert "read-only" in cli("check", "link.pt2", "--fix").stderr
    assert path.read_bytes() == original
    path.chmod(0o640)
    assert cli("check", "link.pt2", "--fix").exit_code == 0
    assert Path("link.pt2").is_symlink()
    assert (path.stat().st_mode & 0o777, graphlint.check(path).findings) == (0o640, [])


@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()]
)
def test_a_failed_write_leaves_the_original(failure, cli, monkeypatch):
    def fail(descriptor):
        raise failure

    original = saved(wasteful()).read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    assert cli("check", "model.pt2", "--fix").exit_code in (2, 130)
    assert (os.listdir(), Path("model.pt2").read_bytes()) == (["model.pt2"], original)


def test_a_killed_or_overtaken_write_loses_nothing(tmp_path):
    path = tmp_path / "model.pt2"
    path.write_text("original")
    dying = "import os, sys, pathlib, graphlint.atomic as a\nwith a.replacing(pathlib.Path(sys.argv[1])) as f: f.write(b'half'); f.flush(); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", dying, path]).returncode == -9
    assert path.read_text() == "original"
    with (
        pytest.raises(graphlint.GraphlintError, match="changed while"),
        atomic.replacing(path, atomic.version_of(path)),
    ):
        atomic.write(path, b"the other run's")
    assert path.read_text() == "the other run's"


def test_lower_writes_a_pte_and_ends_with_the_estimates(cli):
    saved(quantized(lambda m, x: x.softmax(-1) * x, (1, 3, 37, 37)))
    options = (
        "--target",
        "Ethos-U65-256",
        "--memory-mode",
        "Shared_Sram",
        "--vela-flags",
        "--optimise=Size",
    )
    result = cli("lower", "model.pt2", *options, "--fix", "-o", "out.pte")
    assert result.exit_code == 0
    assert [line.split()[0] for line in result.stdout.splitlines()[-4:-1]] == [
        "cycles",
        "SRAM",
        "flash",
    ]
    assert "ethos-u65-256" in cli("inspect", "out.pte").stdout
    assert "fix the source program" in cli("check", "out.pte", "--fix").stderr


def test_a_float_model_is_told_to_quantize_and_nothing_is_written(cli):
    result = cli("lower", saved(wasteful()), "--target", U85)
    assert (result.exit_code, os.listdir()) == (1, ["model.pt2"])
    assert "quantize it first" in result.stdout


def test_verify_takes_inputs_from_a_file(cli):
    saved(quantized(lambda m, x: m.fc(x).tanh(), (1, 4), fc=nn.Linear(4, 4)))
    torch.save((torch.ones(1, 4),), "right.pt"), torch.save(torch.ones(5), "wrong.pt")
    assert "agrees" in cli("verify", "model.pt2", "--target", U85, "--inputs", "right.pt").stdout
    assert (
        "wrong.pt: holds [5]"
        in cli("verify", "model.pt2", "--target", U85, "--inputs", "wrong.pt").stderr
    )


SCRIPT = """
import sys, torch
from executorch.exir import to_edge
edge = to_edge(torch.export.load(sys.argv[1]))
open(sys.argv[2], "wb").write(edge.to_executorch().buffer)
"""


def test_run_guards_an_unchanged_script(cli, monkeypatch):
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    Path("script.py").write_text(SCRIPT)
    saved(delay_line())
    assert (cli("run", "script.py", "model.pt2", "--out").exit_code, Path("--out").exists()) == (
        1,
        False,
    )
    result = cli("run", "--fix", "script.py", "model.pt2", "--out")
    assert (result.exit_code, Path("--out").exists()) == (0, True)
    assert "fixed[missing-write-back]" in result.stdout


def test_reduce_keeps_the_crash_in_a_script_of_its_own(cli):
    def function(m, x):
        y = m.fc(x).tanh() + x
        return torch.where(y > 0.2, y.sigmoid(), y).relu() * x

    saved(quantized(function, (1, 4), fc=nn.Linear(4, 4)))
    result = cli("reduce", "model.pt2", "--target", U85)
    assert "to 2, Q/DQ aside, keeping select-of-table" in result.stdout
    assert "graphlint" not in Path("model.reduced.py").read_text()
    with pytest.raises(Exception, match="ExirToTosaPass"):
        exec(Path("model.reduced.py").read_text(), {})


def test_reduce_with_a_command_drops_the_users_weights(cli):
    program = export(lambda m, x: m.fc(x.sin()).cos().exp(), (1, 4), fc=nn.Linear(4, 4))
    result = cli("reduce", saved(program), "--command", "! grep -q aten.linear {}")
    assert "4 operators to 1" in result.stdout
    small = torch.export.load("model.reduced.pt2")
    assert not any(
        torch.equal(a, b) for a in small.state_dict.values() for b in program.state_dict.values()
    )
    assert outputs(small)[0].shape == (1, 4)
    assert "no failure to keep" in cli("reduce", "model.pt2", "--command", "true").stderr


def test_explain_rules_and_completion(cli):
    assert "leave it and come back" in cli("explain", "partition-cycle").stdout
    assert "redundant-transpose" in cli("rules").stdout
    words = {
        "_GRAPHLINT_COMPLETE": "bash_complete",
        "COMP_WORDS": "graphlint check --select dim-order,part",
        "COMP_CWORD": "3",
    }
    command = Path(sys.executable).with_name("graphlint")
    assert "dim-order,partition-cycle" in subprocess.check_output(
        [command], env=os.environ | words, text=True
    )


def test_the_rule_reference_is_current():
    generated = subprocess.check_output(
        [sys.executable, ROOT / "scripts/rules-reference"], text=True
    )
    assert generated == (ROOT / "docs/rules.md").read_text(), (
        "run scripts/rules-reference > docs/rules.md"
    )


def test_without_the_extra_a_command_says_how_to_get_it(base, tmp_path):
    result = subprocess.run(
        [base / "bin/graphlint", "check", "--fix", saved(wasteful(), tmp_path / "m.pt2")],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert "[ethos-u]" in result.stderr


def test_the_pre_commit_hook_passes_a_clean_model_and_stops_a_broken_one(
    base, tmp_path, monkeypatch
):
    if not (ROOT / ".git").exists():
        pytest.skip("pre-commit installs the hook from a git checkout")
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    saved(
        torch.export.export(Model(lambda m, x: x + 1), (torch.ones(2),)),
        tmp_path / "repo/clean.pt2",
    )
    saved(delay_line(), tmp_path / "repo/broken.pt2")
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    hooks = {"repos": [{"repo": str(ROOT), "rev": head, "hooks": [{"id": "graphlint"}]}]}
    (tmp_path / "repo/.pre-commit-config.yaml").write_text(json.dumps(hooks))
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "hooks"))
    command = [base / "bin/pre-commit", "run", "--files"]
    runs = [
        subprocess.run([*command, name], cwd=tmp_path / "repo", capture_output=True, text=True)
        for name in ("clean.pt2", "broken.pt2")
    ]
    assert [run.returncode for run in runs] == [0, 1], runs
    assert "missing-write-back" in runs[1].stdout


def test_a_layer_of_a_sequential_model_is_named_by_its_index(cli):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()).train()
    torch.export.save(torch.export.export(model, (torch.randn(2, 4),)), "model.pt2")
    assert "  --> model[1]\n" in cli("check", "model.pt2").stdout
