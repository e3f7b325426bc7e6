"""Analyses that rules share. Each is a pure function of a mirror, computed once."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from ..ir.mirror import Mirror

T = TypeVar("T")


def once(compute: Callable[[Mirror], T]) -> Callable[[Mirror], T]:
    """Keep an analysis's result on the mirror."""

    @wraps(compute)
    def cached(mirror: Mirror) -> T:
        return mirror.analysis(compute)

    return cached
