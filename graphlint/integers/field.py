"""Arithmetic modulo a random prime of 50 bits, and a random hash into it."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .primitives import Array, matmul

BITS = 50
#: Work on this many elements at a time stays in the processor's cache.
_BLOCK = 2**14
#: Miller and Rabin's test makes no mistake below 2**61 with these.
_WITNESSES = 2, 3, 5, 7, 11, 13, 17, 19, 23


class Field:
    """Residues are int64 from 0 to the prime. Each field draws its own prime and its own hash."""

    def __init__(self) -> None:
        candidates = iter(lambda: secrets.randbits(BITS) | 1 << BITS - 1 | 1, None)
        self.prime: int = next(filter(is_prime, candidates))
        self._key, self._random = secrets.token_bytes(32), np.random.default_rng()
        self._halves = np.array([pow(2, -shift, self.prime) for shift in range(64)])

    def drawn(self, shape: Sequence[int]) -> Array:
        return self._random.integers(0, self.prime, shape)

    def reduced(self, values: Any) -> Array:
        # NumPy divides by one number with vector instructions, and takes a remainder without.
        multiples = np.asarray(values // self.prime)
        multiples *= self.prime
        return np.subtract(values, multiples, out=multiples)

    def times(self, a: Any, b: Any) -> Array:
        """Floats give the quotient to within one, so the rest is right although int64 wraps."""
        multiples = np.asarray(np.multiply(a, b / self.prime)).astype(np.int64)
        multiples *= self.prime
        return self.reduced(np.subtract(np.multiply(a, b), multiples, out=multiples))

    def halved(self, values: Any, times: Any) -> Array:
        return self.times(self.reduced(values), self._halves[times])

    def linear(self, apply: Callable[[Array], Array], residues: Array, room: int) -> Array:
        """A linear map that is exact for values of `room` bits, taken a few digits at a time."""
        bits = int(residues.max(initial=1)).bit_length()
        if bits <= room:
            return self.reduced(apply(residues))
        half = bits // 2
        upper = self.times(self.linear(apply, residues >> half, room), 1 << half)
        lower = residues & (1 << half) - 1
        return self.reduced(
            upper + (apply(lower) if half <= room else self.linear(apply, lower, room))
        )

    def matmul(self, a: Array, b: Array) -> Array:
        room = 53 - a.shape[-1].bit_length()

        def by(digits: Array) -> Array:
            left = room - int(digits.max(initial=1)).bit_length()
            return self.linear(lambda part: matmul(part, digits), a, left)

        return self.linear(by, b, room // 2)

    def name(self, *parts: object) -> int:
        """A random number of 63 bits for these parts, each time the same."""
        digest = hashlib.blake2b(key=self._key, digest_size=8)
        for part in parts:
            data = part if isinstance(part, bytes) else repr(part).encode()
            digest.update(len(data).to_bytes(8, "little") + data)
        return int.from_bytes(digest.digest(), "little") >> 1

    def hashed(self, name: Any, *residues: Any) -> Array:
        """A random function of the residues, and another one for each name."""
        for residue in residues:
            name = np.asarray(np.add(residue, name, order="C"))
            _mix(name.reshape(-1).view(np.uint64))
        name.view(np.uint64).__irshift__(np.uint64(65 - BITS))
        hashes: Array = name
        return hashes


def _mix(words: Array) -> None:
    """The last step of the SplitMix64 generator, in place."""
    for start in range(0, len(words), _BLOCK):
        block = words[start : start + _BLOCK]
        block ^= block >> np.uint64(30)
        block *= np.uint64(0xBF58476D1CE4E5B9)
        block ^= block >> np.uint64(27)
        block *= np.uint64(0x94D049BB133111EB)
        block ^= block >> np.uint64(31)


def is_prime(number: int) -> bool:
    """For odd numbers above the witnesses."""
    twos = (number - 1 & 1 - number).bit_length() - 1
    for witness in _WITNESSES:
        powers = [pow(witness, number - 1 >> halvings, number) for halvings in range(1, twos + 1)]
        if powers[-1] != 1 and number - 1 not in powers:
            return False
    return True
