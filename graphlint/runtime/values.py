"""A method's values, with its tensors where the memory plan puts them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import GraphlintError, NotSimulated
from ..ethosu.memory import MAX_REGION_BYTES
from ..formats import limits, pte_file
from ..formats.flat import Table
from ..formats.pte_file import PteFile
from ..integers.primitives import Array


@dataclass(eq=False)
class Tensor:
    """`storage` is as large as `largest` needs, and holds the axes in `order`."""

    storage: Array
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    largest: tuple[int, ...]
    order: tuple[int, ...]
    is_dynamic: bool
    has_contents: bool = False
    is_constant: bool = False

    @property
    def raw(self) -> Array:
        return self.storage[: math.prod(self.shape) * self.dtype.itemsize]

    @property
    def array(self) -> Array:
        stored = self.raw.view(self.dtype).reshape([self.shape[axis] for axis in self.order])
        return stored.transpose(np.argsort(self.order))

    @property
    def type(self) -> str:
        return f"{self.dtype}{list(self.largest)}{' at most' * self.is_dynamic}"

    def takes(self, shape: Sequence[int]) -> bool:
        if not self.is_dynamic or len(shape) != len(self.largest):
            return tuple(shape) == self.largest
        return all(size <= most for size, most in zip(shape, self.largest))

    def assign(self, values: Array) -> None:
        if not self.takes(values.shape):
            raise GraphlintError(f"a result of shape {list(values.shape)} does not fit {self.type}")
        self.shape = values.shape
        np.copyto(self.array, values, "unsafe")


@dataclass(frozen=True)
class Items:
    """A list whose items are other values, by their numbers."""

    kind: int
    indices: tuple[int, ...]


class Values(list[Any]):
    """A method's values, by their numbers."""

    def argument(self, index: int) -> Any:
        value = self[index] if index >= 0 else None
        if isinstance(value, Items):
            return list(map(self.argument, value.indices))
        return value.array if isinstance(value, Tensor) else value

    def assign(self, index: int, result: Any) -> None:
        if isinstance(slot := self[index], Tensor):
            slot.assign(result)
        else:
            self[index] = result

    def members(self, index: int) -> Sequence[int]:
        return self[index].indices if isinstance(self[index], Items) else [index]


def require_fitting(slots: Sequence[Any], inputs: Sequence[Any]) -> list[Array]:
    """The inputs as arrays. Nothing is written before all are known to fit."""
    given = list(map(np.asarray, inputs))
    types = [slot.type if isinstance(slot, Tensor) else type(slot).__name__ for slot in slots]
    if len(given) != len(slots):
        raise GraphlintError(
            f"it takes {len(slots)} inputs ({', '.join(types)}), and got {len(given)}"
        )
    for number, (slot, value) in enumerate(zip(slots, given)):
        if isinstance(slot, Tensor):
            fits = value.dtype.name == slot.dtype.name and slot.takes(value.shape)
        else:
            fits = not value.ndim and type(value.item()) is type(slot)
        if not fits:
            raise GraphlintError(
                f"input {number} is {value.dtype}{list(value.shape)}, and it takes {types[number]}"
            )
    return given


def blank(size: int) -> Array:
    limits.require(size, MAX_REGION_BYTES, "a block of planned memory")
    return np.zeros(size, np.uint8)


def read_value(value: Table, file: PteFile, arenas: Sequence[Array]) -> Any:
    kind, table = value.number(0, "B"), value.table(1)
    if table is None:
        return None
    if kind == pte_file.TENSOR:
        return _tensor(table, file, arenas)
    if kind in pte_file.SCALARS:
        return pte_file.scalar(kind, table)
    if kind in (pte_file.INT_LIST, *pte_file.TENSOR_LISTS):
        return Items(kind, table.numbers(0, "q" if kind == pte_file.INT_LIST else "i"))
    if kind in (pte_file.DOUBLE_LIST, pte_file.BOOL_LIST):
        return list(table.numbers(0, "d" if kind == pte_file.DOUBLE_LIST else "?"))
    return table.text(0) if kind == pte_file.STRING else None


def _tensor(table: Table, file: PteFile, arenas: Sequence[Array]) -> Tensor:
    name, shape = pte_file.DTYPES.get(table.number(0, "b")), table.numbers(2, "i")
    if name in (None, "bfloat16"):
        raise NotSimulated(f"tensors of type {name or table.number(0, 'b')} are not simulated")
    dtype, place, contents = np.dtype(name), table.table(6), file.first_contents(table)
    size = math.prod(shape) * dtype.itemsize
    if place:
        start = place.number(1, "I") | place.number(2, "I") << 32
        storage = arenas[place.number(0, "I")][start : start + size]
        if contents is not None:
            storage[:] = np.frombuffer(contents, np.uint8, size)
    else:
        storage = blank(size) if contents is None else np.frombuffer(contents, np.uint8, size)
    order, is_dynamic = table.numbers(3, "B"), bool(table.number(8, "b"))
    is_stored = contents is not None
    return Tensor(
        storage, dtype, shape, shape, order, is_dynamic, is_stored, is_stored and not place
    )
