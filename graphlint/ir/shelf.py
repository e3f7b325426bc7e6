"""Large tensors wait on disk. Attention over a long input makes more of them than memory holds."""

from __future__ import annotations

import tempfile
import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np

MIN_BYTES = 2**16


class Shelf:
    """A temporary file that lasts as long as anything on it."""

    @cached_property
    def file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def put(self, array: Any) -> Any:
        """A small array itself, and for a large one a stand-in that `np.asarray` reads back."""
        if array.nbytes < MIN_BYTES:
            return array
        offset = self.file.seek(0, 2)
        self.file.write(np.ascontiguousarray(array).data)
        return Shelved(self, offset, array.shape, array.size, array.dtype)


@dataclass(frozen=True)
class Shelved:
    shelf: Shelf
    offset: int
    shape: tuple[int, ...]
    size: int
    dtype: Any

    def __deepcopy__(self, memo: Any) -> Shelved:
        """It never changes, and an open file cannot be copied."""
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        self.shelf.file.seek(self.offset)
        return np.fromfile(self.shelf.file, self.dtype, self.size).reshape(self.shape)
