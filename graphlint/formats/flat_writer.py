"""Flatbuffer tables, written by field number."""

from __future__ import annotations

import builtins
import struct
from collections.abc import Sequence
from typing import Any

import flatbuffers

_PREPEND = {
    "b": "Int8", "B": "Uint8", "i": "Int32", "I": "Uint32", "q": "Int64", "Q": "Uint64",
    "d": "Float64", "?": "Bool",
}  # fmt: skip


class FlatWriter:
    """Each method writes one thing, and gives its offset."""

    def __init__(self) -> None:
        self.builder = flatbuffers.Builder(1 << 16)
        self._vectors: dict[Any, int] = {}

    def table(self, *fields: int | tuple[str, Any] | None) -> int:
        """Fields are offsets, or scalars after their `struct` code."""
        builder = self.builder
        builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if isinstance(field, tuple):
                getattr(builder, f"Prepend{_PREPEND[field[0]]}Slot")(slot, field[1], None)
            elif field is not None:
                builder.PrependUOffsetTRelativeSlot(slot, field, 0)
        return int(builder.EndObject())

    def text(self, text: str) -> int:
        return int(self.builder.CreateSharedString(text))

    def texts(self, texts: Sequence[str]) -> int:
        return self.offsets([self.text(text) for text in texts])

    def offsets(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return int(self.builder.EndVector())

    def numbers(self, code: str, values: Sequence[Any]) -> int:
        key, width = (code, tuple(values)), struct.calcsize("<" + code)
        if key not in self._vectors:
            self.builder.StartVector(width, len(values), width)
            for value in reversed(values):
                getattr(self.builder, f"Prepend{_PREPEND[code]}")(value)
            self._vectors[key] = int(self.builder.EndVector())
        return self._vectors[key]

    def ints(self, values: Sequence[int]) -> int:
        return self.numbers("i", values)

    def bytes(self, data: builtins.bytes, alignment: int = 8) -> int:
        self.builder.Prep(alignment, len(data))
        return int(self.builder.CreateByteVector(data))

    def finished(self, root: int, identifier: builtins.bytes) -> builtins.bytes:
        self.builder.Finish(root, file_identifier=identifier)
        return builtins.bytes(self.builder.Output())
