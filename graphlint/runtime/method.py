"""One method of a `.pte`, run instruction by instruction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import GraphlintError, NotSimulated
from ..ethosu.executor import Executor
from ..ethosu.memory import Array
from ..formats import pte_file
from ..formats.flat import Table
from ..formats.pte_file import PteFile
from ..ir.delegate import BlobTensor, Delegate
from .kernels import Kernel, own_kernel
from .values import Items, Tensor, read_value

#: Loops are jumps, so a damaged file could run for ever.
MAX_INSTRUCTIONS = 1_000_000


class Method:
    """`other_kernel` gets an operator's name and overload where `kernels` has none."""

    def __init__(
        self, plan: Table, file: PteFile, arenas: Sequence[Array],
        other_kernel: Callable[[str, str], Kernel],
    ) -> None:  # fmt: skip
        self.values = [read_value(value, file, arenas) for value in plan.tables(2)]
        self.inputs, self.outputs = plan.numbers(3, "i"), plan.numbers(4, "i")
        names = [(operator.text(0), operator.text(1)) for operator in plan.tables(6)]
        self.kernels = [
            own_kernel(name) or other_kernel(name, overload) for name, overload in names
        ]
        self.executors = [_executor(file.delegate(table)) for table in plan.tables(7)]
        self.chains = [list(map(_instruction, chain.tables(2))) for chain in plan.tables(5)]

    def run(
        self, inputs: Sequence[Any], step: Callable[..., int | None] | None = None
    ) -> list[Array]:
        """`step` stands in for the method's own, to watch it."""
        self.bind(inputs)
        budget = MAX_INSTRUCTIONS
        for chain in self.chains:
            at = 0
            while at < len(chain):
                jump = (step or Method.step)(self, *chain[at])
                at, budget = at + 1 if jump is None else jump, budget - 1
                if not budget:
                    raise GraphlintError(f"it runs more than {MAX_INSTRUCTIONS:,} instructions")
        return [np.array(self.argument(index), order="C") for index in self.outputs]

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
            self.assign(index, value if isinstance(self.values[index], Tensor) else value.item())

    def argument(self, index: int) -> Any:
        value = self.values[index] if index >= 0 else None
        if isinstance(value, Items):
            return list(map(self.argument, value.indices))
        return value.array if isinstance(value, Tensor) else value

    def assign(self, index: int, result: Any) -> None:
        if isinstance(slot := self.values[index], Tensor):
            slot.assign(result)
        else:
            self.values[index] = result

    def step(self, kind: int, first: int, rest: Sequence[int]) -> int | None:
        """Gives the instruction to jump to, if any."""
        if kind == pte_file.KERNEL:
            *arguments, result = rest
            written = self.values[result]
            results = self.kernels[first](list(map(self.argument, arguments)))
            for index, value in zip(
                written.indices if isinstance(written, Items) else [result], results
            ):
                self.assign(index, value)
        elif kind == pte_file.DELEGATE:
            _call(self.executors[first], [self.values[index] for index in rest])
        elif kind == pte_file.MOVE:
            self.values[rest[0]] = self.values[first]
        elif kind == pte_file.JUMP_IF_FALSE and not np.all(self.argument(first)):
            return rest[0]
        return None


def _instruction(table: Table) -> tuple[int, int, Sequence[int]]:
    kind, fields = table.number(0, "B"), table.required(1)
    is_call = kind in (pte_file.KERNEL, pte_file.DELEGATE)
    return (
        kind,
        fields.number(0, "i"),
        fields.numbers(1, "i") if is_call else [fields.number(1, "i")],
    )


def _executor(delegate: Delegate) -> Executor:
    if delegate.blob is None:
        raise NotSimulated(
            f"it has a delegate for {delegate.backend}, and only Ethos-U is simulated"
        )
    executor = Executor(delegate.blob)
    executor.prepare()
    return executor


def _call(executor: Executor, arguments: Sequence[Tensor]) -> None:
    """The runtime binds by position and by the blob's counts, and compares no shapes."""
    blob = executor.blob
    if len(arguments) < len(blob.inputs) + len(blob.outputs):
        raise GraphlintError("a delegate call has fewer tensors than its blob")
    for number, (tensor, entry) in enumerate(zip(arguments, blob.inputs)):
        if (tensor.dtype.itemsize, len(tensor.raw)) != (entry.element_bytes, entry.size):
            raise GraphlintError(
                f"a delegate's input {number} is {tensor.type}, which its blob does not take"
            )
    results = executor.run([tensor.raw.tobytes() for tensor in arguments[: len(blob.inputs)]])
    for tensor, entry, data in zip(arguments[len(blob.inputs) :], blob.outputs, results):
        tensor.raw[:] = _fitted(np.frombuffer(data, np.uint8), entry, tensor)


def _fitted(data: Array, entry: BlobTensor, tensor: Tensor) -> Array:
    """The runtime cuts off rows that are too long, and says nothing."""
    rows = math.prod(entry.shape[:-1]) or 1
    if len(tensor.raw) % rows or len(tensor.raw) > len(data):
        raise GraphlintError(
            f"a delegate gives {len(data):,} bytes, which do not fill {tensor.type}"
        )
    return data.reshape(rows, -1)[:, : len(tensor.raw) // rows].ravel()
