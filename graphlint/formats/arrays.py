"""Arrays in numpy's files, read a piece at a time. Nothing is unpickled."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ..errors import GraphlintError
from .refusal import naming

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class Stored:
    """An array whose bytes follow `start` in what `open` gives."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    open: Opener
    start: int = 0

    @classmethod
    def of(cls, array: Any) -> Stored:
        return cls(array.shape, array.dtype, partial(io.BytesIO, array.tobytes()))

    def pieces(self, shape: Sequence[int], count: int) -> Iterator[Any]:
        with self.open() as file:
            file.seek(self.start)
            for _ in range(count):
                data = file.read(math.prod(shape) * self.dtype.itemsize)
                piece = np.frombuffer(data, self.dtype).reshape(shape)
                yield piece.astype(self.dtype.newbyteorder("="))

    def whole(self) -> Any:
        return next(self.pieces(self.shape, 1))


def stored_arrays(path: Path) -> dict[str, Stored]:
    """An `.npz`'s arrays of numbers, by name and in the order in which they were saved, or an `.npy`'s one."""
    arrays = _all_arrays(path)
    numbers = {name: array for name, array in arrays.items() if array}
    if arrays and not numbers:
        raise GraphlintError(f"{path}: holds something other than arrays of numbers")
    return numbers


def _all_arrays(path: Path) -> dict[str, Stored | None]:
    with naming(path), path.open("rb") as file:
        head = file.read(6)
        if head == npy.MAGIC_PREFIX:
            return {"arr_0": _stored(lambda: path.open("rb"), path.stat().st_size)}
        if not head.startswith(b"PK"):
            raise GraphlintError("not an .npz or .npy file")
        # It stays open for as long as any of its arrays is held.
        archive = zipfile.ZipFile(path)
        names = archive.namelist()
        if not all(name.endswith(".npy") for name in names):
            raise GraphlintError("a zip archive that holds something other than arrays")
        return {
            name[:-4]: _stored(partial(archive.open, name), archive.getinfo(name).file_size)
            for name in names
        }


def _stored(opener: Opener, size: int) -> Stored | None:
    with opener() as file:
        is_first = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_transposed, dtype = header(file)
        if dtype.kind not in "biuf":
            return None
        stored = Stored(shape[:: -1 if is_transposed else 1], dtype, opener, file.tell())
    left = size - stored.start - math.prod(shape) * dtype.itemsize
    if left < 0:
        raise GraphlintError("the file is cut off")
    if left:
        raise GraphlintError(
            f"{left:,} more bytes follow its first array, as after several calls of np.save; "
            "save one stacked array, or use np.savez"
        )
    return Stored.of(stored.whole().T) if is_transposed else stored


def as_npz(arrays: Sequence[Any]) -> bytes:
    np.savez(stored := io.BytesIO(), *arrays)
    return stored.getvalue()


def as_npy(array: Any) -> bytes:
    np.save(stored := io.BytesIO(), array)
    return stored.getvalue()
