"""Giving shared state its first contents at the first call of any method, and not at each load.

Each method gets a few instructions before its own, of operators that every runtime has. It also gets
a mark in the shared arena, which loading it clears and calling it sets. If no mark is set, the state
is written. So a method that is loaded late leaves alone what the others have done.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..formats.pte_file import COPY_INDEX
from ..formats.pte_state import SHARED_ARENA

#: A set mark. RAM holds it by chance once in 2**64.
_CALLED = 0x2F6A_93C1_5BE7_D048
_MARK_BYTES, _ALIGNMENT = 8, 16


def start_state_once(emitted: Any) -> None:
    """Changes the emitter's output in place."""
    from executorch.exir import schema

    program = emitted.program
    plans = [p for p in program.execution_plan if len(p.non_const_buffer_sizes) > SHARED_ARENA]
    holders = Counter(at for plan in plans for at in {_offset(t) for t in _shared_tensors(plan)})
    stored = [t for p in plans for t in _shared_tensors(p) if t.data_buffer_idx and holders[_offset(t)] > 1]  # fmt: skip
    contents = {_offset(t): bytes(emitted.mutable_data[t.data_buffer_idx].storage) for t in stored}
    moved = {tensor.data_buffer_idx for tensor in stored}
    for tensor in stored:
        tensor.data_buffer_idx = 0
    planned = (t for plan in program.execution_plan for t in _tensors(plan) if t.allocation_info)
    for index in moved - {tensor.data_buffer_idx for tensor in planned}:
        emitted.mutable_data[index] = schema.Buffer(b"")

    size = max(plan.non_const_buffer_sizes[SHARED_ARENA] for plan in plans)
    first_mark = size + -size % _ALIGNMENT
    marks = [first_mark + _ALIGNMENT * number for number in range(len(plans))]
    emitted.mutable_data.append(schema.Buffer(bytes(_MARK_BYTES)))
    constants = {}
    for data in dict.fromkeys([*contents.values(), _CALLED.to_bytes(_MARK_BYTES, "little")]):
        constants[data] = len(program.constant_buffer)
        program.constant_buffer.append(schema.Buffer(data))
    for plan, own in zip(plans, marks):
        plan.non_const_buffer_sizes[SHARED_ARENA] = marks[-1] + _ALIGNMENT
        _Prologue(plan, constants).write(marks, own, len(emitted.mutable_data) - 1, contents)


def _tensors(plan: Any) -> Iterator[Any]:
    return (value.val for value in plan.values if hasattr(value.val, "allocation_info"))


def _shared_tensors(plan: Any) -> Iterator[Any]:
    planned = (tensor for tensor in _tensors(plan) if tensor.allocation_info)
    return (tensor for tensor in planned if tensor.allocation_info.memory_id == SHARED_ARENA)


def _offset(tensor: Any) -> int:
    return tensor.allocation_info.memory_offset


class _Prologue:
    def __init__(self, plan: Any, constants: dict[bytes, int]) -> None:
        from executorch.exir import schema

        self.schema, self.plan, self.constants = schema, plan, constants
        self.steps: list[Any] = []

    def write(self, marks: list[int], own: int, cleared: int, contents: dict[int, bytes]) -> None:
        schema = self.schema
        called, never = self.value(schema.Int(_CALLED)), self.value(schema.Bool(False))
        skips = []
        for at in marks:
            mark = self.tensor(schema.ScalarType.LONG, [1], at, cleared if at == own else 0)
            number, is_set = self.value(schema.Int(0)), self.value(schema.Bool(False))
            self.call("aten::_local_scalar_dense", "", mark, number)
            self.call("executorch_prim::eq", "Scalar", number, called, is_set)
            self.steps.append(schema.JumpFalseCall(is_set, len(self.steps) + 2))
            self.steps.append(skip := schema.JumpFalseCall(never, 0))
            skips.append(skip)
        for at, data in contents.items():
            self.copy(data, at)
        for skip in skips:
            skip.destination_instruction = len(self.steps)
        self.copy(_CALLED.to_bytes(_MARK_BYTES, "little"), own)
        self.plan.chains.insert(
            0, schema.Chain([], [], list(map(schema.Instruction, self.steps)), None)
        )

    def copy(self, data: bytes, offset: int) -> None:
        kind = self.schema.ScalarType.BYTE
        place = self.tensor(kind, [1, len(data)], offset, 0)
        source = self.tensor(kind, [len(data)], None, self.constants[data])
        self.call(COPY_INDEX, "tensor", place, source, self.value(self.schema.Int(0)))

    def call(self, name: str, overload: str, *arguments: int) -> None:
        operators = self.plan.operators
        if (operator := self.schema.Operator(name, overload)) not in operators:
            operators.append(operator)
        self.steps.append(self.schema.KernelCall(operators.index(operator), list(arguments)))

    def tensor(self, kind: Any, sizes: list[int], offset: int | None, data: int) -> int:
        schema = self.schema
        place = None if offset is None else schema.AllocationDetails(SHARED_ARENA, offset, 0)
        order, static = list(range(len(sizes))), schema.TensorShapeDynamism.STATIC
        return self.value(schema.Tensor(kind, 0, sizes, order, False, 0, data, place, static))

    def value(self, value: Any) -> int:
        self.plan.values.append(self.schema.EValue(value))
        return len(self.plan.values) - 1
