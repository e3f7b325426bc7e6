"""ExecuTorch's emitted program, before it is written: its shared arena, and new first instructions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any

from executorch.exir import schema

from ..formats.pte_file import COPY_INDEX
from ..formats.pte_state import SHARED_ARENA


class Emitted:
    """Changes the emitter's output in place."""

    def __init__(self, output: Any) -> None:
        self.output, self.plans = output, output.program.execution_plan
        sharing = (p for p in self.plans if len(p.non_const_buffer_sizes) > SHARED_ARENA)
        self.sharing_methods = [Method(plan, self) for plan in sharing]
        self._constants: dict[bytes, int] = {}

    def take_first_contents(self, offsets: Collection[int]) -> dict[int, bytes]:
        """The bytes that loading a method writes at these offsets. From now on it writes none."""
        stored = self.output.mutable_data
        tensors = [t for t in _shared(self.plans) if t.data_buffer_idx and _offset(t) in offsets]
        contents = {_offset(t): bytes(stored[t.data_buffer_idx].storage) for t in tensors}
        taken = {tensor.data_buffer_idx for tensor in tensors}
        for tensor in tensors:
            tensor.data_buffer_idx = 0
        for index in taken - {tensor.data_buffer_idx for tensor in _planned(self.plans)}:
            stored[index] = schema.Buffer(b"")
        return contents

    def constant(self, data: bytes) -> int:
        if data not in self._constants:
            self._constants[data] = len(self.output.program.constant_buffer)
            self.output.program.constant_buffer.append(schema.Buffer(data))
        return self._constants[data]

    @cached_property
    def zero(self) -> int:
        """The index of first contents that clear an int64."""
        self.output.mutable_data.append(schema.Buffer(bytes(8)))
        return len(self.output.mutable_data) - 1


class Method:
    """New instructions run before the method's own, and use only operators that every runtime has."""

    def __init__(self, plan: Any, program: Emitted) -> None:
        self.plan, self.program = plan, program
        self.state_offsets = set(map(_offset, _shared([plan])))

    @property
    def shared_bytes(self) -> int:
        return self.plan.non_const_buffer_sizes[SHARED_ARENA]

    @shared_bytes.setter
    def shared_bytes(self, size: int) -> None:
        self.plan.non_const_buffer_sizes[SHARED_ARENA] = size

    def jump_if_equal(self, offset: int, number: int, is_cleared_on_load: bool) -> Any:
        """Compares an int64 in the shared arena. `land` says where the jump goes."""
        first = self.program.zero if is_cleared_on_load else 0
        stored = self._tensor(schema.ScalarType.LONG, [1], offset, first)
        read, is_equal = self._value(schema.Int(0)), self._value(schema.Bool(False))
        self._call("aten::_local_scalar_dense", "", stored, read)
        self._call("executorch_prim::eq", "Scalar", read, self._value(schema.Int(number)), is_equal)
        jump = schema.JumpFalseCall(self._value(schema.Bool(False)), 0)
        past = schema.JumpFalseCall(is_equal, len(self._instructions) + 2)
        self._instructions.extend(map(schema.Instruction, (past, jump)))
        return jump

    def land(self, jumps: Iterable[Any]) -> None:
        for jump in jumps:
            jump.destination_instruction = len(self._instructions)

    def write(self, offset: int, data: bytes) -> None:
        place = self._tensor(schema.ScalarType.BYTE, [1, len(data)], offset, 0)
        source = self._tensor(
            schema.ScalarType.BYTE, [len(data)], None, self.program.constant(data)
        )
        self._call(COPY_INDEX, "tensor", place, source, self._value(schema.Int(0)))

    @cached_property
    def _instructions(self) -> list[Any]:
        self.plan.chains.insert(0, chain := schema.Chain([], [], [], None))
        return chain.instructions

    def _call(self, name: str, overload: str, *arguments: int) -> None:
        operators = self.plan.operators
        if (operator := schema.Operator(name, overload)) not in operators:
            operators.append(operator)
        call = schema.KernelCall(operators.index(operator), list(arguments))
        self._instructions.append(schema.Instruction(call))

    def _tensor(self, kind: Any, sizes: list[int], offset: int | None, data: int) -> int:
        place = None if offset is None else schema.AllocationDetails(SHARED_ARENA, offset, 0)
        order, static = list(range(len(sizes))), schema.TensorShapeDynamism.STATIC
        return self._value(schema.Tensor(kind, 0, sizes, order, False, 0, data, place, static))

    def _value(self, value: Any) -> int:
        self.plan.values.append(schema.EValue(value))
        return len(self.plan.values) - 1


def _planned(plans: Iterable[Any]) -> Iterator[Any]:
    values = (value.val for plan in plans for value in plan.values)
    return (value for value in values if getattr(value, "allocation_info", None))


def _shared(plans: Iterable[Any]) -> Iterator[Any]:
    return (
        tensor for tensor in _planned(plans) if tensor.allocation_info.memory_id == SHARED_ARENA
    )


def _offset(tensor: Any) -> int:
    return tensor.allocation_info.memory_offset
