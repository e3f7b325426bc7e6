"""Flatbuffer tables, read by field number within the bounds of the file."""

from __future__ import annotations

import struct
from typing import Any

from ..errors import GraphlintError

_U32, _I32, _U16 = struct.Struct("<I"), struct.Struct("<i"), struct.Struct("<H")


class Buffer:
    """A flatbuffer with an allowance of work, because offsets can share one large table."""

    def __init__(self, data: Any) -> None:
        self.data = memoryview(data)
        self.allowance = 16 * len(self.data) + 65536

    def spend(self, amount: int) -> None:
        self.allowance -= amount
        if self.allowance < 0:
            raise GraphlintError("the file refers to far more data than it holds")

    def follow(self, at: int) -> int:
        return at + int(_U32.unpack_from(self.data, at)[0])

    def span(self, start: int, size: int) -> memoryview:
        if start + size > len(self.data):
            raise GraphlintError("the file is cut off or damaged")
        return self.data[start : start + size]

    def vector(self, at: int, width: int) -> memoryview:
        return self.span(at + 4, _U32.unpack_from(self.data, at)[0] * width)

    def text(self, at: int) -> str:
        raw = self.vector(at, 1)
        self.spend(len(raw) // 8 + 1)
        return str(raw, "utf-8", "replace")

    @property
    def root(self) -> Table:
        return Table(self, self.follow(0))


class Table:
    __slots__ = ("_at", "_buffer", "_fields")

    def __init__(self, buffer: Buffer, at: int) -> None:
        buffer.spend(8)
        layout = at - _I32.unpack_from(buffer.data, at)[0]
        if layout < 0:
            raise GraphlintError("the file is damaged")
        count = min(_U16.unpack_from(buffer.data, layout)[0] // 2 - 2, 32)
        self._buffer, self._at = buffer, at
        self._fields = struct.unpack_from(f"<{count}H", buffer.data, layout + 4)

    def _place(self, field: int) -> int:
        offset = self._fields[field] if field < len(self._fields) else 0
        return self._at + offset if offset else 0

    def has(self, field: int) -> bool:
        return bool(self._place(field))

    def vector(self, field: int, width: int) -> memoryview:
        at = self._place(field)
        return self._buffer.vector(self._buffer.follow(at), width) if at else memoryview(b"")

    def _targets(self, field: int) -> list[int]:
        at = self._place(field)
        start = self._buffer.follow(at) + 4 if at else 0
        return [start + 4 * i + step for i, step in enumerate(self.numbers(field, "I"))]

    def number(self, field: int, code: str, default: Any = 0) -> Any:
        at = self._place(field)
        return struct.unpack_from("<" + code, self._buffer.data, at)[0] if at else default

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        width = struct.calcsize("<" + code)
        raw = self.vector(field, width)
        self._buffer.spend(len(raw))
        return struct.unpack(f"<{len(raw) // width}{code}", raw)

    def raw(self, field: int) -> memoryview:
        return self.vector(field, 1)

    def bytes(self, field: int) -> bytes:
        raw = self.raw(field)
        self._buffer.spend(len(raw))
        return bytes(raw)

    def text(self, field: int) -> str:
        at = self._place(field)
        return self._buffer.text(self._buffer.follow(at)) if at else ""

    def texts(self, field: int) -> list[str]:
        return [self._buffer.text(at) for at in self._targets(field)]

    def table(self, field: int) -> Table | None:
        at = self._place(field)
        return Table(self._buffer, self._buffer.follow(at)) if at else None

    def required(self, field: int) -> Table:
        table = self.table(field)
        if table is None:
            raise GraphlintError("the file is damaged: a required table is missing")
        return table

    def tables(self, field: int) -> list[Table]:
        return [Table(self._buffer, at) for at in self._targets(field)]
