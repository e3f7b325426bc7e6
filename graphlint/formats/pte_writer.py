"""A `.pte` of one instruction, which ExecuTorch's runtime runs on behalf of a larger program."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import pte_file
from .flat_writer import FlatWriter

ALIGNMENT = 128
_NULL = 1
_HEADER = struct.Struct("<4sIQQQ")


class Operator(NamedTuple):
    name: str
    overload: str

    def __str__(self) -> str:
        return f"{self.name}.{self.overload}".rstrip(".")


class Compiled(NamedTuple):
    """A delegate, with the named data that it reads."""

    name: str
    specs: Mapping[str, bytes]
    blob: bytes
    named: Mapping[str, memoryview]

    def __str__(self) -> str:
        return f"a delegate for {self.name}"


class PteWriter(FlatWriter):
    """Values are added one by one, and each gives its number."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[int] = []
        # The runtime keeps the first offset for tensors that have no contents.
        self.constants, self.starts = bytearray(), [0]

    def value(self, kind: int, *fields: Any) -> int:
        self.values.append(self.table(("B", kind), self.table(*fields)))
        return len(self.values) - 1

    def plain(self, value: Any) -> int:
        if value is None:
            return self.value(_NULL)
        if isinstance(value, str):
            return self.value(pte_file.STRING, self.text(value))
        if isinstance(value, list):
            are_flags = all(isinstance(item, bool) for item in value)
            kind, code = (pte_file.BOOL_LIST, "?") if are_flags and value else (pte_file.DOUBLE_LIST, "d")  # fmt: skip
            return self.value(kind, self.numbers(code, value))
        kind = pte_file.SCALAR_KINDS[type(value)]
        return self.value(kind, (pte_file.SCALARS[kind], value))

    def items(self, kind: int, indices: Sequence[int]) -> int:
        return self.value(kind, self.numbers("q" if kind == pte_file.INT_LIST else "i", indices))

    def tensor(
        self, dtype: str, shape: Sequence[int], order: Sequence[int], place: int | memoryview,
        is_dynamic: bool = False,
    ) -> int:  # fmt: skip
        """`place` is an offset in the arena, or a constant's bytes."""
        stored, planned = 0, None
        if isinstance(place, int):
            planned = self.table(("I", 1), ("I", place))
        else:
            stored = len(self.starts)
            self.starts.append(_append(self.constants, place))
        kind = "b", pte_file.DTYPE_NUMBERS[dtype]
        sizes, axes = self.ints(shape), self.numbers("B", order)
        fields = kind, None, sizes, axes, None, ("I", stored), planned, None, ("b", is_dynamic)
        return self.value(pte_file.TENSOR, *fields)

    def program(
        self, callee: Operator | Compiled, arguments: Sequence[int], arena: int,
        outputs: Sequence[int],
    ) -> bytes:  # fmt: skip
        """Its `forward` takes the arena's bytes, and gives them back before the outputs."""
        whole = self.tensor("uint8", [arena], [0], 0)
        segments: list[Any] = [self.constants]
        operators, delegates, named = [], [], []
        if isinstance(callee, Operator):
            operators.append(self.table(*map(self.text, callee)))
        else:
            specs = [self.table(self.text(k), self.bytes(v)) for k, v in callee.specs.items()]
            place = self.table(("b", 1), ("I", 1))
            delegates.append(self.table(self.text(callee.name), place, self.offsets(specs)))
            named = [self.table(self.text(k), ("I", i)) for i, k in enumerate(callee.named, 2)]
            segments += [callee.blob, *callee.named.values()]
        kind = pte_file.KERNEL if operators else pte_file.DELEGATE
        instruction = self.table(("B", kind), self.table(("i", 0), self.ints(arguments)))
        ends = self.ints([whole]), self.ints([whole, *outputs])
        chain = self.table(*ends, self.offsets([instruction]))
        plan = self.table(
            self.text("forward"), None, self.offsets(self.values), *ends, self.offsets([chain]),
            self.offsets(operators), self.offsets(delegates), self.numbers("q", [0, arena]),
        )  # fmt: skip
        data = bytearray()
        spans = [self.table(("Q", _append(data, part)), ("Q", len(part))) for part in segments]
        root = self.table(
            ("I", 0), self.offsets([plan]), self.offsets([]), self.offsets([]), self.offsets(spans),
            self.table(("I", 0), self.numbers("Q", self.starts)), None, self.offsets(named),
        )  # fmt: skip
        return _with_segments(self.finished(root, b"ET12"), data)


def _append(data: bytearray, part: Any) -> int:
    data += bytes(-len(data) % ALIGNMENT)
    start = len(data)
    data += part
    return start


def _with_segments(program: bytes, segments: bytearray) -> bytes:
    """The header that says where segments start lies between the identifier and the tables."""
    size = len(program) + _HEADER.size
    start = size + -size % ALIGNMENT
    root = struct.pack("<I", struct.unpack_from("<I", program)[0] + _HEADER.size)
    header = _HEADER.pack(b"eh00", _HEADER.size, size, start, len(segments))
    return b"".join([root, program[4:8], header, program[8:], bytes(start - size), segments])
