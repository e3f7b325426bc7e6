"""An integer multiplier and a shift, which is how integer programs multiply by a fraction."""

from __future__ import annotations

from typing import Any, NamedTuple


class Scale(NamedTuple):
    """`(value * multiplier + rounding) >> shift`. Both may be arrays, by channel."""

    multiplier: Any = 1
    shift: Any = 0
    rounding: str = "natural"
    #: How many bits earlier a double rounding takes its first step.
    early: int = 0
