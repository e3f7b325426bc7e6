"""The test cases that a bundled program carries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .flat import Buffer, Table
from .pte_file import DTYPES, SCALARS

_TENSOR = 1


class Case(NamedTuple):
    method: str
    inputs: list[Any]
    expected: list[Any]


def cases_in(data: Any) -> Iterator[Case]:
    for suite in Buffer(data).root.tables(1) if bytes(data[4:8]) == b"BP08" else ():
        for case in suite.tables(1):
            yield Case(suite.text(0), *(list(map(_value, case.tables(side))) for side in (0, 1)))


def _value(value: Table) -> Any:
    kind, table = value.number(0, "B"), value.required(1)
    if kind != _TENSOR:
        return table.number(0, SCALARS[kind])
    shape = table.numbers(1, "i")
    order = table.numbers(3, "B") or range(len(shape))
    stored = np.frombuffer(table.bytes(2), DTYPES[table.number(0, "b")])
    return stored.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
