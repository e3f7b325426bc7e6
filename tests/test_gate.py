"""The workflow at the top of docs/ci.md, with real git and real pre-commit."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

ROOT = Path(__file__).resolve().parents[1]
SCREEN = (ROOT / "docs/ci.md").read_text().split("\n## ")[1]
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", SCREEN, re.DOTALL))


class Gestures(nn.Module):
    def __init__(self, width=16, takes_angles=False):
        super().__init__()
        self.stem, self.body = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, width, 3, padding=1)
        self.head, self.takes_angles = nn.Linear(width, 10), takes_angles

    def forward(self, x):
        x = self.stem(x.float()).relu()
        x = self.body(x).relu()
        x = x.mean((2, 3))
        if self.takes_angles:
            x = torch.atan2(x, x + 1)
        return self.head(x)


def export(dtype=torch.float32, retraining=0.0, **options):
    torch.manual_seed(0)
    model = Gestures(**options).eval()
    for weight in model.parameters():
        weight.data *= 1 + retraining * torch.randn_like(weight)
    example = torch.randn(1, 3, 16, 16, dtype=dtype)
    torch.export.save(torch.export.export(model, (example,)), "models/gestures.pt2")


def images(name, seed, scale=1.0):
    np.save(name, np.float32(np.random.default_rng(seed).normal(0, scale, (16, 3, 16, 16))))


def shell(script, must_pass=True):
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True)
    assert not (must_pass and done.returncode), done.stdout + done.stderr
    return done


@pytest.fixture
def repository(base, tmp_path, monkeypatch):
    if not (ROOT / ".git").exists():
        pytest.skip("pre-commit installs the hook from a git checkout")
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    folders = Path(sys.executable).parent, base / "bin", os.environ["PATH"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "hooks"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    monkeypatch.chdir(tmp_path)
    shell("git init -q --bare origin.git; git clone -q origin.git team; mkdir team/{models,data}")
    monkeypatch.chdir("team")
    shell("git config user.name tests; git config user.email tests@example.invalid")
    Path(".gitignore").write_text("build\n")
    Path("graphlint.toml").write_text(BLOCKS["toml"])
    hooks = BLOCKS["yaml"].replace("<the address of this repository>", str(ROOT))
    Path(".pre-commit-config.yaml").write_text(hooks.replace("<a commit>", head))
    export(), images("data/calibration.npy", 0), images("data/test.npy", 1)


def pushed():
    """Whether the push has landed, and its findings. One that is stopped is taken back."""
    done = shell("git add -A; git commit -qm change; git push -q origin HEAD", must_pass=False)
    shell("git reset -q --hard HEAD^" if done.returncode else ":")
    findings = re.findall(r"^(?:error|warning)\[.*?\n\n", done.stdout, re.DOTALL | re.MULTILINE)
    return not done.returncode, findings


def test_the_workflow_fits_on_a_screen():
    assert len(SCREEN.splitlines()) <= 50


def test_each_regression_stops_a_push_with_one_finding(repository, tmp_path):
    shell(BLOCKS["sh"])
    assert "| `build/gestures.pte` |" in (tmp_path / "summary.md").read_text()
    assert Path("build/gestures.pte").read_bytes()[4:8] == b"ET12"
    assert pushed() == (True, [])

    def without_figures(text):
        return re.sub(r"[\d.,]+|\w+\.py", "", text).strip()

    export(width=32)
    has_landed, (finding,) = pushed()
    assert not has_landed and without_figures(finding) == without_figures(BLOCKS["text"]), finding

    for change, words in (
        (lambda: export(takes_angles=True), ["more operators on the CPU", "x = torch.atan2", "reason: "]),
        (lambda: images("data/calibration.npy", 0, scale=0.4), ["is less accurate than"]),
        (lambda: export(torch.float16), ["another interface", "is now float16[1, 3, 16, 16]"]),
    ):  # fmt: skip
        change()
        has_landed, (finding,) = pushed()
        assert not has_landed and all(word in finding for word in words), finding

    export(retraining=0.2)
    assert pushed() == (True, [])
