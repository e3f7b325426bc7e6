"""A tensor of an integer program, known as the real value that its roundings come close to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .fingerprints import MOVES, Fingerprints
from .kinds import LONGEST
from .linear import Linear
from .primitives import Symbolic, Values, in_bits, rounded, within, wrapped
from .requantizing import Requantizings


@dataclass
class Run:
    """What the estimates of one program share."""

    requantizings: Requantizings
    #: The ranges that some value may leave, as in "a sum beyond 32 bits".
    doubts: list[str] = field(default_factory=list)

    def estimate(self, values: Values) -> Values:
        return Estimate(self, Linear.of(values)) if isinstance(values, Fingerprints) else values


class Estimate(Symbolic):
    """Sums, constant factors and roundings stay linear. All else needs the very integers."""

    def __init__(self, run: Run, linear: Linear) -> None:
        self.run, self.linear, self.shape = run, linear, linear.shape
        self.ndim = len(self.shape)

    def apply(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        if function is np.shape:
            return self.shape
        if function in MOVES:
            return self._moved(lambda part: function(part, *args[1:], **options))
        if function is wrapped and options["dtype"] == "i4":
            return in_bits(self, 32, "a product")
        if function is within and not self._fits(options["low"], options["high"]):
            self.run.doubts.append(options["what"])
        linear = _RULES[function](*args, **options) if function in _RULES else None
        if linear is not None:
            return Estimate(self.run, linear)
        if function is np.clip:
            return self.run.estimate(np.clip(self.run.requantizings.made(self.linear), *args[1:]))
        return self.run.estimate(function(*map(exact, args), **options))

    def __getitem__(self, index: Any) -> Estimate:
        return self._moved(lambda part: part[index])

    def reshape(self, shape: Sequence[int]) -> Estimate:
        return self._moved(lambda part: part.reshape(shape))

    def transpose(self, order: Sequence[int]) -> Estimate:
        return self._moved(lambda part: part.transpose(order))

    def _moved(self, move: Callable[[Values], Values]) -> Estimate:
        return Estimate(self.run, self.linear.moved(move))

    def _fits(self, low: int, high: int) -> bool:
        least, most = self.linear.bounds()
        return bool(low - 1 < least.min() and most.max() < high + 1)


def exact(values: Any) -> Any:
    """The fingerprints of an estimate, or of a list of them."""
    if isinstance(values, list | tuple):
        return type(values)(map(exact, values))
    if not isinstance(values, Estimate):
        return values
    linear = values.linear
    return values.run.requantizings.made(linear) if linear.error.any() else linear.whole()


def _linear(x: Values) -> Linear:
    return x.linear if isinstance(x, Estimate) else Linear.of(np.asarray(x))


def _product(a: Values, b: Values) -> Linear | None:
    is_by_constant = not (isinstance(a, Estimate) and isinstance(b, Estimate))
    return _linear(a).times(_linear(b)) if is_by_constant else None


def _rounded(x: Estimate, *constants: Any) -> Linear | None:
    """Rounding down takes away anything from 0 to 1."""
    if any(isinstance(constant, Estimate) for constant in constants):
        return None
    multiplier, up, down = (np.ldexp(n, -constants[1]) for n in (constants[0], *constants[2:]))
    return x.linear.affine(multiplier, (up + down - 1) / 2, (abs(up - down) + 1) / 2)


_RULES: dict[Any, Callable[..., Linear | None]] = {
    np.add: lambda a, b: _linear(a).plus(_linear(b)),
    np.subtract: lambda a, b: _linear(a).plus(_linear(b).affine(-1)),
    np.negative: lambda x: x.linear.affine(-1),
    np.multiply: _product,
    rounded: _rounded,
    within: lambda x, low, high, what: x.linear if high - low >= LONGEST else None,
}
