"""Arithmetic modulo a random prime of 50 bits, and a random hash into it."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import Declined
from .blocks import BLOCK, block_of, blocks, blockwise
from .primitives import Array

BITS = 50
#: A matrix product takes so many rows at a time that they hold about this many elements.
_PRODUCTS = 2**18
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
        return self.plus(values, 0)

    def plus(self, a: Any, b: Any, sign: np.ufunc = np.add) -> Array:
        return blockwise(lambda out, a, b: self._reduce(sign(a, b, out=out)), a, b)

    def times(self, a: Any, b: Any, plus: Any = 0) -> Array:
        return blockwise(self._multiply, a, b, plus)

    def halved(self, values: Any, times: Any) -> Array:
        return self.times(self.reduced(values), self._halves[times])

    def linear(self, apply: Callable[[Array], Array], residues: Array, room: int) -> Array:
        """A linear map that is exact for values of `room` bits, taken a few digits at a time."""
        bits = int(residues.max(initial=1)).bit_length()
        count = -(-bits // room)
        width = -(-bits // count)
        total = apply(residues >> width * (count - 1))
        for at in range(count - 1)[::-1]:
            digits = (residues >> width * at if at else residues) & (1 << width) - 1
            total = blockwise(self._shift_in, total, apply(digits), width)
        return total if count > 1 else self.reduced(total)

    def matmul(self, a: Array, b: Array) -> Array:
        """Each digit of `a` meets a multiple of `b`, so only the two halves of those need joining."""
        if a.ndim == 1:
            return self.matmul(a[None], b)[..., 0, :]
        if b.size > 2 * a.size:
            return self.matmul(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
        counts = (n for n in range(3, BITS) if _is_exact(a.shape[-1] * n, -(-BITS // n)))
        if not (count := next(counts, 0)):
            raise Declined("its sums are too long for float64")
        width, half = -(-BITS // count), BITS // 2
        multiples = np.concatenate([self.times(b, 1 << width * at) for at in range(count)], -2)
        lower, upper = np.moveaxis(_signed_digits(multiples, half, 2, self.prime), -2, 0)
        shape = *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]
        result, rank = np.empty(shape, np.int64), len(shape)
        for index in blocks(shape[:-1], max(_PRODUCTS // max(b.shape[-2:]), 1)):
            digits = _signed_digits(block_of(a, index, rank), width, count, self.prime)
            rows = digits.reshape(*digits.shape[:-2], -1)
            sums = (rows @ block_of(own, index[: rank - 2], rank) for own in (upper, lower))
            blockwise(self._shift_in, *sums, half, out=result[index])
        return result

    def name(self, *parts: object) -> int:
        """A random number of 63 bits for these parts, each time the same."""
        digest = hashlib.blake2b(key=self._key, digest_size=8)
        for part in parts:
            data = part if isinstance(part, bytes) else repr(part).encode()
            digest.update(len(data).to_bytes(8, "little") + data)
        return int.from_bytes(digest.digest(), "little") >> 1

    def hashed(self, name: Any, *residues: Any) -> Array:
        """A random function of the residues, and another one for each name."""
        return blockwise(_hash, name, *residues)

    def hashed_product(self, name: Any, a: Any, b: Any, plus: Any) -> Array:
        def kernel(out: Array, name: Any, *operands: Any) -> None:
            self._multiply(out, *operands)
            _hash(out, name, out)

        return blockwise(kernel, name, a, b, plus)

    def scaled_hash(self, name: Any, residues: Any, less: Any, gain: Any, plus: Any) -> Array:
        """`hashed(name, residues - less) * gain + plus`."""
        is_scaled = np.any(gain != 1)

        def kernel(out: Array, name: Any, residues: Any, less: Any, gain: Any, plus: Any) -> None:
            self._reduce(np.subtract(residues, less, out=out))
            _hash(out, name, out)
            if is_scaled:
                self._multiply(out, out, gain, plus)
            else:
                self._reduce(np.add(out, plus, out=out))

        return blockwise(kernel, name, residues, less, self.reduced(gain) if is_scaled else 1, plus)

    def _reduce(self, out: Array) -> None:
        if out.view(np.uint64).max(initial=0) >= self.prime:
            # NumPy divides by one number with vector instructions, and takes a remainder without.
            multiples = out // self.prime
            multiples *= self.prime
            out -= multiples

    def _multiply(self, out: Array, a: Any, b: Any, plus: Any) -> None:
        """Floats give the quotient to within a few, so the rest is right although int64 wraps."""
        multiples = np.asarray(np.multiply(a, b / self.prime)).astype(np.int64)
        multiples *= self.prime
        np.multiply(a, b, out=out)
        out -= multiples
        if np.ndim(plus) or plus:
            out += plus
        self._reduce(out)

    def _shift_in(self, out: Array, upper: Array, lower: Array, bits: int) -> None:
        whole = [np.asarray(sums, np.int64) for sums in (upper, lower)]
        self._multiply(out, whole[0], 1 << bits, whole[1])


def _is_exact(terms: int, width: int) -> bool:
    """Whether float64 holds a sum of products of a signed digit and a signed half."""
    return terms << width - 1 + BITS // 2 - 1 < 2**53


def _signed_digits(residues: Array, width: int, count: int, prime: int) -> Array:
    """As floats along a new axis before the last, the lowest first. Without a sign their products would take two more bits."""
    digits = np.empty((*residues.shape[:-1], count, residues.shape[-1]))
    for index in blocks(residues.shape[:-1], BLOCK // residues.shape[-1] + 1):
        rest, own = residues[index].astype(float), digits[index]
        rest -= (rest > prime // 2) * float(prime)
        for at in range(count - 1):
            upper = np.rint(rest * 2.0**-width)
            np.subtract(rest, upper * 2.0**width, out=own[..., at, :])
            rest = upper
        own[..., -1, :] = rest
    return digits


def _hash(out: Array, name: Any, *residues: Any) -> None:
    """Each residue is followed by the last step of the SplitMix64 generator."""
    words = out.view(np.uint64)
    for residue in residues:
        name = np.add(residue, name, out=out)
        words ^= words >> np.uint64(30)
        words *= np.uint64(0xBF58476D1CE4E5B9)
        words ^= words >> np.uint64(27)
        words *= np.uint64(0x94D049BB133111EB)
        words ^= words >> np.uint64(31)
    words >>= np.uint64(65 - BITS)


def is_prime(number: int) -> bool:
    """For odd numbers above the witnesses."""
    twos = (number - 1 & 1 - number).bit_length() - 1
    for witness in _WITNESSES:
        powers = [pow(witness, number - 1 >> halvings, number) for halvings in range(1, twos + 1)]
        if powers[-1] != 1 and number - 1 not in powers:
            return False
    return True
