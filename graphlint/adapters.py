"""A pass and a partitioner wrapper, for scripts that want nothing patched."""

from __future__ import annotations

from typing import Any

from .api import open_session
from .toolchain.adapters import SessionPartitioner, SessionPass


class LintPass(SessionPass):
    """For `transform_passes`: checks the edge graph, and with `fix=True` repairs it.

    It takes the options of `guard`, and its findings gather in `report`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(open_session(**options))


class LintPartitioner(SessionPartitioner):
    """Wraps any partitioner: checks its partitions, and with `fix=True` splits the cyclic ones.

    It takes the options of `guard`, and its findings gather in `report`.
    """

    def __init__(self, partitioner: Any, **options: Any) -> None:
        super().__init__(partitioner, open_session(**options))
