import importlib.util
import logging
from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "samples"


def pytest_configure():
    logging.disable(logging.WARNING)
    if importlib.util.find_spec("torch"):
        import torch

        torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _same_weights_every_run():
    if importlib.util.find_spec("torch"):
        import torch

        torch.manual_seed(0)


@pytest.fixture
def samples():
    if not SAMPLES.is_dir():
        pytest.skip("the public sample files are not beside this checkout")
    return SAMPLES


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    from click.testing import CliRunner

    from graphlint.cli import main

    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
