"""The guard's shortcuts for a whole process, for the tests and the seeded runs. No result changes."""

from __future__ import annotations

import functools
from typing import Any


@functools.cache
def speed_up() -> Any:
    import torch

    from graphlint.compat.speedups import speedups_on

    torch.set_num_threads(1)
    (shortcuts := speedups_on()).__enter__()
    return shortcuts
