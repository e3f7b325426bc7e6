"""The README's first command."""

import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[1] / "examples" / "mobilevit.py"


def test_the_demo_fits_one_screen(tmp_path):
    ran = subprocess.run([sys.executable, DEMO, tmp_path], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert len((ran.stdout + ran.stderr).splitlines()) <= 24
    assert (tmp_path / "mobilevit.pte").stat().st_size
    assert ran.stdout.endswith("Verdict: agrees: proved for all inputs\n")
