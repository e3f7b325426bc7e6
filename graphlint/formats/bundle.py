"""The test cases that a bundled program carries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .flat import Buffer, Table
from .flat_writer import FlatWriter
from .pte_file import DTYPE_NUMBERS, DTYPES, SCALAR_KINDS, SCALARS, scalar

_TENSOR = 1
_VERSION = 2


class Case(NamedTuple):
    method: str
    inputs: list[Any]
    expected: list[Any]


class Ordered(NamedTuple):
    """A tensor to write, with the dim order that the method has for it."""

    array: Any
    order: Sequence[int]


def cases_in(data: Any) -> Iterator[Case]:
    for suite in Buffer(data).root.tables(1) if bytes(data[4:8]) == b"BP08" else ():
        for case in suite.tables(1):
            yield Case(suite.text(0), *(list(map(_value, case.tables(side))) for side in (0, 1)))


def _value(value: Table) -> Any:
    kind, table = value.number(0, "B"), value.required(1)
    if kind != _TENSOR:
        return scalar(kind, table)
    shape = table.numbers(1, "i")
    order = table.numbers(3, "B") or range(len(shape))
    stored = np.frombuffer(table.bytes(2), DTYPES[table.number(0, "b")])
    return stored.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def bundled(program: bytes, cases: Sequence[Case]) -> bytes:
    """A `.bpte`, whose cases a runner on a board compares its results with."""
    writer = FlatWriter()

    def value(given: Any) -> int:
        if not isinstance(given, Ordered):
            kind = SCALAR_KINDS[type(given)]
            return writer.table(("B", kind), writer.table((SCALARS[kind], given)))
        array, order = given
        tensor = writer.table(
            ("b", DTYPE_NUMBERS[array.dtype.name]), writer.ints(array.shape),
            writer.bytes(array.transpose(order).tobytes(), 16), writer.numbers("B", order),
        )  # fmt: skip
        return writer.table(("B", _TENSOR), tensor)

    def suite(method: str) -> int:
        own = [(case.inputs, case.expected) for case in cases if case.method == method]
        tables = [
            writer.table(*(writer.offsets(list(map(value, side))) for side in case)) for case in own
        ]
        return writer.table(writer.text(method), writer.offsets(tables))

    suites = writer.offsets(list(map(suite, dict.fromkeys(case.method for case in cases))))
    root = writer.table(("I", _VERSION), suites, writer.bytes(program, 32))
    return writer.finished(root, b"BP08")
