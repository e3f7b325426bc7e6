"""One method of a `.pte`, run instruction by instruction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from ..errors import GraphlintError
from ..ethosu.memory import Array
from ..formats import pte_file
from ..formats.flat import Table
from ..formats.pte_file import PteFile
from ..formats.pte_writer import Operator
from .host import Host
from .values import Tensor, Values, read_value

#: Loops are jumps, so a damaged file could run for ever.
MAX_INSTRUCTIONS = 1_000_000


class Instruction(NamedTuple):
    kind: int
    #: The kernel or delegate, the value that is moved, or the condition of a jump.
    first: int
    rest: Sequence[int]
    written: Sequence[int]


class Method:
    def __init__(self, plan: Table, file: PteFile, arenas: Sequence[Array], host: Host) -> None:
        self.values = Values(read_value(value, file, arenas) for value in plan.tables(2))
        self.inputs, self.outputs = plan.numbers(3, "i"), plan.numbers(4, "i")
        self.operators = [Operator(table.text(0), table.text(1)) for table in plan.tables(6)]
        self.kernels = list(map(host.kernel, self.operators))
        self.delegates = [host.delegate(table, file) for table in plan.tables(7)]
        known = set(self.inputs)
        self.chains = [
            [self._instruction(table, known) for table in chain.tables(2)]
            for chain in plan.tables(5)
        ]

    def _instruction(self, table: Table, known: set[int]) -> Instruction:
        """The file does not say where a delegate's inputs end: outputs are what nothing wrote yet."""
        kind, fields = table.number(0, "B"), table.required(1)
        is_call = kind in (pte_file.KERNEL, pte_file.DELEGATE)
        rest = fields.numbers(1, "i") if is_call else [fields.number(1, "i")]
        written: Sequence[int] = rest if kind == pte_file.MOVE else []
        if kind == pte_file.KERNEL:
            written = self.values.members(rest[-1])
        elif kind == pte_file.DELEGATE:
            fresh = (i not in known and not getattr(self.values[i], "has_contents", 1) for i in rest[::-1])  # fmt: skip
            written = rest[len(rest) - len(list(takewhile(bool, fresh))) :]
        known.update(written)
        return Instruction(kind, fields.number(0, "i"), rest, written)

    def run(
        self, inputs: Sequence[Any], step: Callable[..., int | None] | None = None
    ) -> list[Array]:
        """`step` stands in for the method's own, to watch it."""
        self.bind(inputs)
        budget = MAX_INSTRUCTIONS
        for chain in self.chains:
            at = 0
            while at < len(chain):
                jump = (step or Method.step)(self, chain[at])
                at, budget = at + 1 if jump is None else jump, budget - 1
                if not budget:
                    raise GraphlintError(f"it runs more than {MAX_INSTRUCTIONS:,} instructions")
        return [np.array(self.values.argument(index), order="C") for index in self.outputs]

    def bind(self, inputs: Sequence[Any]) -> None:
        """Nothing is written before all inputs are known to fit."""
        wanted = [self.values[index] for index in self.inputs]
        given = list(map(np.asarray, inputs))
        types = [slot.type if isinstance(slot, Tensor) else type(slot).__name__ for slot in wanted]
        if len(given) != len(wanted):
            raise GraphlintError(
                f"it takes {len(wanted)} inputs ({', '.join(types)}), and got {len(given)}"
            )
        for number, (slot, value) in enumerate(zip(wanted, given)):
            if isinstance(slot, Tensor):
                fits = value.dtype.name == slot.dtype.name and slot.takes(value.shape)
            else:
                fits = not value.ndim and type(value.item()) is type(slot)
            if not fits:
                raise GraphlintError(
                    f"input {number} is {value.dtype}{list(value.shape)}, and it takes {types[number]}"
                )
        for index, value in zip(self.inputs, given):
            self.values.assign(
                index, value if isinstance(self.values[index], Tensor) else value.item()
            )

    def step(self, instruction: Instruction) -> int | None:
        """Gives the instruction to jump to, if any."""
        kind, first, rest, written = instruction
        if kind == pte_file.KERNEL:
            self.kernels[first](self.values, rest, written)
            if self.operators[first].name.endswith("_") and rest[-1] != rest[0]:
                self.values[rest[-1]] = self.values[rest[0]]
        elif kind == pte_file.DELEGATE:
            self.delegates[first](self.values, rest, written)
        elif kind == pte_file.MOVE:
            self.values[rest[0]] = self.values[first]
        elif kind == pte_file.JUMP_IF_FALSE and not np.all(self.values.argument(first)):
            return rest[0]
        return None
