"""A model's outputs against the float model's, summed call by call so that no output is kept."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Any

import numpy as np

from ..findings import Quality

BEST_SQNR = 140.0
#: A stretch is a quarter of the sequence, within these lengths.
_SHORTEST, LONGEST_STRETCH = 8, 100
#: A stretch of near silence is judged as if it had this share of the usual signal power.
_QUIETEST = 0.01
#: A part of an output is judged alone if its values have less than this share of the whole's power.
_UNLIKE = 0.1

#: For each output that joins several tensors: their names, each with a mask of its elements.
Parts = Mapping[int, Mapping[str, Any]]
#: A method, an output, and a part of that or None.
_Key = tuple[str, int, str | None]


def decibels(error: float) -> float:
    """`error` is the noise's power over the signal's."""
    return min(-10 * math.log10(error), BEST_SQNR) + 0.0 if error > 0 else BEST_SQNR


class Tally:
    def __init__(self, is_sequence: bool = False) -> None:
        self.is_sequence = is_sequence
        #: For each call: signal, noise, product, the other's power, rows, equal rows, elements.
        self._sums: dict[_Key, list[tuple[float, ...]]] = {}

    def add(
        self, wanted: Sequence[Any], got: Sequence[Any], method: str = "forward",
        scores: tuple[Sequence[Any], Sequence[Any]] = ((), ()), parts: Parts | None = None,
    ) -> None:  # fmt: skip
        """`scores` are both models' operands of selections. They count as outputs -1, -2 and so on."""
        for slot, (a, b) in chain(enumerate(zip(wanted, got)), zip(count(-1, -1), zip(*scores))):
            if not isinstance(a, np.ndarray) or a.dtype.kind != "f":
                continue
            self._sums.setdefault((method, slot, None), []).append(_sums_of(a, b))
            for name, mask in (parts or {}).get(slot, {}).items():
                if mask.shape == a.shape:
                    sums = _sums_of(a[mask], b[mask])
                    self._sums.setdefault((method, slot, name), []).append(sums)

    @property
    def quality(self) -> Quality | None:
        """None if no output is a float tensor with a signal in it."""
        return min(map(self._quality, self._judged()), key=lambda q: q.sqnr, default=None)

    def _judged(self) -> Iterator[_Key]:
        totals = {key: np.sum(sums, 0) for key, sums in self._sums.items()}
        powers = {key: total[0] / total[-1] for key, total in totals.items() if total[0]}
        for (method, slot, part), power in powers.items():
            if part is None or power < _UNLIKE * powers[method, slot, None]:
                yield method, slot, part

    def drawings(self) -> dict[str, list[tuple[str, float]]]:
        """With state: the worst output's dB along the calls, in at most 200 points."""
        if not self.is_sequence or not (quality := self.quality):
            return {}
        sums = np.array(self._sums[quality.method, quality.output, quality.part])
        length = -(-len(sums) // 200)
        starts = range(0, len(sums), length)
        points = [(f"call {at + 1}", _stretch_decibels(sums, at, length)) for at in starts]
        return {"accuracy in time": points}

    def _quality(self, key: _Key) -> Quality:
        sums = np.array(self._sums[key])
        calls = len(sums)
        length = (
            min(max(calls // 4, _SHORTEST), LONGEST_STRETCH, calls) if self.is_sequence else calls
        )
        starts = [*range(0, calls - length, length), calls - length]
        levels = [_stretch_decibels(sums, at, length) for at in starts]
        at = starts[int(np.argmin(levels))]
        signal, _, product, power, rows, equal, _ = map(float, sums[at : at + length].sum(0))
        return Quality(
            min(levels), product / max(math.sqrt(signal * power), 1e-300),
            equal / rows if rows else None, key[1], calls,
            stretch=(at + 1, at + length) if length < calls else None, method=key[0],
            drift=(levels[0], levels[-1]) if length < calls else None, part=key[2],
            uncertainty=0.0 if self.is_sequence else _standard_error(*sums.T[:2]),
        )  # fmt: skip


def _standard_error(signals: Any, noises: Any) -> float:
    """Of the ratio of their sums, in dB."""
    if len(signals) < 2 or not noises.any():
        return 0.0
    deviations = noises / noises.sum() - signals / signals.sum()
    return 10 / math.log(10) * math.sqrt(len(signals) * deviations.var(ddof=1))


def _sums_of(a: Any, b: Any) -> tuple[float, ...]:
    rows = len(a) if a.ndim == 2 and a.shape[1] > 1 else 0
    equal = int((a.argmax(1) == b.argmax(1)).sum()) if rows else 0
    a, b = (side[np.isfinite(a)].astype(float) for side in (a, b))
    b = np.nan_to_num(b, nan=1e30, posinf=1e30, neginf=-1e30)
    return a @ a, (a - b) @ (a - b), a @ b, b @ b, rows, equal, a.size


def _stretch_decibels(sums: Any, start: int, length: int) -> float:
    signal, noise = sums[start : start + length, :2].mean(0)
    return decibels(noise / max(signal, _QUIETEST * sums[:, 0].mean()))
