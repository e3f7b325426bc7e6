"""What can go wrong outside a graph. A rule gets one of these as `context.failure`."""

from __future__ import annotations

from dataclasses import dataclass

from .ir.mirror import Node


@dataclass(frozen=True)
class Crash:
    """The toolchain raised `error`."""

    error: BaseException
    pass_name: str | None
    node: Node | None


@dataclass(frozen=True)
class Mismatch:
    """The lowered program computes something else. `node` is the first operator that diverges."""

    description: str
    node: Node | None
