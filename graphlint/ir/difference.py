"""How one tensor differs from another. Every comparison of results ends here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Difference:
    """`count` of `size` values are off, by up to `largest`. `types` is set where those differ."""

    count: int
    size: int
    largest: float
    sqnr: float
    types: tuple[str, str] | None = None
    unit: str = ""

    def __str__(self) -> str:
        if self.types:
            return f"is {self.types[1]}, and {self.types[0]} was expected"
        amount = f"{self.largest:.0f} {self.unit}" if self.unit else f"{self.largest:.6g}"
        return f"differs in {self.count:,} of {self.size:,} values, by up to {amount}"


def difference(wanted: Any, got: Any, tolerance: Any = 0.0) -> Difference | None:
    """None if all values are within `tolerance`, one number or one each. Any NaN equals another."""
    wanted, got = np.asarray(wanted), np.asarray(got)
    if (wanted.shape, wanted.dtype.kind == "f") != (got.shape, got.dtype.kind == "f"):
        return Difference(
            wanted.size, wanted.size, np.inf, -np.inf, (type_of(wanted), type_of(got))
        )
    off = (wanted != got) & ((wanted == wanted) | (got == got))
    if not off.any():
        return None
    with np.errstate(all="ignore"):
        gaps = np.where(
            off, abs(got.astype(complex if got.dtype.kind == "c" else float) - wanted), 0
        )
        if np.any(tolerance):
            off &= ~(gaps <= tolerance) & np.isfinite(tolerance)
        if not off.any():
            return None
        sqnr = 20 * np.log10(np.linalg.norm(abs(wanted.astype(complex))) / np.linalg.norm(gaps))
    return Difference(int(off.sum()), off.size, float(gaps[off].max()), float(sqnr))


def differences(
    wanted: Sequence[Any], got: Sequence[Any], tolerance: float = 0.0, min_sqnr: float | None = None
) -> Iterator[str]:
    """How each output of a call differs. With `min_sqnr`, floats need only reach that many dB."""
    if len(got) != len(wanted):
        yield f"there are {len(got)} outputs, and {len(wanted)} were expected"
        return
    for slot, pair in enumerate(zip(wanted, got)):
        if not (found := difference(*pair, tolerance)):
            continue
        if min_sqnr is None or found.types or np.asarray(pair[0]).dtype.kind != "f":
            yield f"output {slot} {found}"
        elif not found.sqnr >= min_sqnr:
            yield f"output {slot} agrees to {found.sqnr:.1f} dB, below {min_sqnr:g}"


def type_of(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}"
