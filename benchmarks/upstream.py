"""The Ethos-U tests of ExecuTorch's Arm backend, under a guard, with `Simulator` in the FVP's place.

python benchmarks/upstream.py FOLDER_OF_TESTS [PYTEST ARGS]

The folder is `backends/arm/test` of a checkout or a package of the ExecuTorch that is installed.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pytest
import torch
from executorch.backends.arm.test import runner_utils

import graphlint


def on_simulator(manager: Any, inputs: Any, *_: Any, **__: Any) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.from_numpy, graphlint.Simulator(manager.buffer).run(*inputs)))


class Plugin:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()

    @pytest.fixture(autouse=True)
    def guarded(self) -> Iterator[None]:
        with graphlint.guard(no_cache=True):
            yield

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            outcome = "expected to fail" if hasattr(report, "wasxfail") else report.outcome
            self.outcomes[
                "not modelled" if "does not model" in report.longreprtext else outcome
            ] += 1


if __name__ == "__main__":
    for name in dir(runner_utils):
        if name.startswith("corstone") or name == "arm_executor_runner_exists":
            setattr(runner_utils, name, lambda *_, **__: True)
    runner_utils.run_corstone, runner_utils.get_elf_path = on_simulator, lambda *_, **__: __file__
    options = "-q", "-p", "no:cacheprovider", "-k", "u55 or u65 or u85", "--tb=line"
    status = pytest.main([*options, *sys.argv[1:]], [plugin := Plugin()])
    print(dict(plugin.outcomes))
    sys.exit(status)
