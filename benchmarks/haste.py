"""The guard's shortcuts for a whole process, for the tests and the seeded runs. No result changes."""

from __future__ import annotations

import functools
from typing import Any


@functools.cache
def hurry() -> Any:
    import torch

    from graphlint.toolchain.haste import hurried

    torch.set_num_threads(1)
    (shortcuts := hurried()).__enter__()
    return shortcuts
