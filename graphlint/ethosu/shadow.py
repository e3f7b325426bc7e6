"""Memory that holds fingerprints in place of values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import Declined
from ..integers.fingerprints import Algebra, Fingerprints, compact, distinct, fields
from ..integers.parts import from_bytes, part
from ..integers.primitives import Array, Values, wrapped
from .memory import Memory, assembled, strided
from .operations import CONSTANTS, SCRATCH, FeatureMap, Span

#: Each byte takes twelve.
MAX_BYTES = 2**28
_UNWRITTEN = 0


class Shadow(Memory):
    """Each address has the core of the element that was written there, and a tag.

    The tag holds the element's kind, and which of its bytes this is.
    """

    def __init__(self, algebra: Algebra, like: Memory) -> None:
        super().__init__({CONSTANTS: like.regions[CONSTANTS]})
        written = {n: len(region) for n, region in like.regions.items() if n != CONSTANTS}
        if sum(written.values()) > MAX_BYTES:
            raise Declined(f"the delegate takes more than {MAX_BYTES:,} bytes of memory")
        self.algebra = algebra
        self._cores = {region: np.zeros(size, np.int64) for region, size in written.items()}
        self._tags = {region: np.zeros(size, np.int32) for region, size in written.items()}

    def constant(self, span: Span) -> bytes:
        values = self.read(span, "u1")
        if isinstance(values, Fingerprints):
            raise Declined("weights, scales or a table depend on the inputs, or were never written")
        return bytes(values.astype(np.uint8))

    def read(self, span: Span, dtype: str) -> Values:
        if span.region == CONSTANTS or not span.size:
            return super().read(span, dtype)
        cores, tags = (_bytes(field, span).copy() for field in (self._cores, self._tags))
        return self._elements(cores, tags, dtype)

    def load(self, tensor: FeatureMap) -> Values:
        if tensor.region == CONSTANTS or not tensor.spans:
            return super().load(tensor)
        cores = assembled(tensor, np.int64, lambda span: _bytes(self._cores, span), tensor.width)
        tags = assembled(tensor, np.int32, lambda span: _bytes(self._tags, span), tensor.width)
        return self._elements(cores, tags, tensor.dtype)

    def write(self, span: Span, values: Values) -> None:
        if span.region == CONSTANTS:
            super().write(span, values)
        core, kind = fields(values.reshape(span.shape))
        _bytes(self._cores, span)[:] = core[..., None]
        _bytes(self._tags, span)[:] = _tag(kind[..., None], np.arange(span.width, dtype=np.int32))

    def copy(self, source: Span, destination: Span) -> None:
        if CONSTANTS in (source.region, destination.region):
            return self.write(destination, self.read(source, "u1"))
        for field in (self._cores, self._tags):
            _bytes(field, destination)[:] = _bytes(field, source)
        return None

    def _elements(self, cores: Array, tags: Array, dtype: str) -> Values:
        """The last axis has each element's bytes."""
        tags, width = compact(tags), cores.shape[-1]
        kinds = (tags[..., :1] >> 3) - 1
        is_whole = kinds.min() >= 0 and (tags == _tag(kinds, np.arange(width))).all()
        if is_whole and (width == 1 or (cores == cores[..., :1]).all()):
            return wrapped(self.algebra.tensor(cores[..., 0], kinds[..., 0]), dtype=dtype)
        tags = np.broadcast_to(tags, (*tags.shape[:-1], width))
        pieces = [self._byte(cores[..., at], tags[..., at]) for at in range(width)]
        return from_bytes(self.algebra, pieces, dtype)

    def _byte(self, cores: Array, tags: Array) -> Values:
        algebra, positions = self.algebra, compact(tags & 7)
        elements = algebra.tensor(cores, np.maximum((tags >> 3) - 1, 0))
        result = np.zeros(cores.shape, np.int64)
        for (position,) in distinct(positions)[0]:
            result = algebra.where(
                positions == position, part(algebra, elements, position, 1), result
            )
        if (tags == _UNWRITTEN).any():
            result = algebra.where(tags == _UNWRITTEN, algebra.unknown(cores.shape, 0, 255), result)
        return result


def _tag(kind: Any, position: Any) -> Any:
    return 8 * (kind + 1) + position


def _bytes(field: Mapping[int, Array], span: Span) -> Array:
    """A view with one more axis, for the bytes of each element."""
    each = Span(span.region, span.base, (*span.shape, span.width), (*span.strides, 1))
    return strided(field, each, field[SCRATCH].dtype)
