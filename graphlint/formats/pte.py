"""`.pte` programs: one mirror per method, with kernels and delegate calls as nodes.

A `.pte` writes into numbered values, some more than once. Each write becomes a node of its own.
"""

from __future__ import annotations

import struct
from dataclasses import replace
from typing import Any

from ..errors import GraphlintError
from ..ir.delegate import Delegate
from ..ir.mirror import Marks, MethodPlan, Mirror, Node, Ref, plain_specs
from ..ir.operators import canonical
from ..ir.source import Source, locate
from . import limits
from .flat import Buffer, Table
from .vela_blob import describe_delegate

_DTYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32",
    7: "float64", 11: "bool", 15: "bfloat16", 27: "uint16", 28: "uint32", 29: "uint64",
}  # fmt: skip
_SCALARS = {2: "q", 3: "?", 4: "d"}
_TENSOR, _STRING, _INT_LIST, _TENSOR_LISTS = 5, 6, 7, (10, 11)
_KERNEL, _DELEGATE, _MOVE = 1, 2, 3


def read_pte(data: Any) -> list[Mirror]:
    buffer = Buffer(data)
    program = buffer.root
    base = (
        struct.unpack_from("<Q", buffer.data, 24)[0] if bytes(buffer.data[8:12]) == b"eh00" else 0
    )
    segments = [buffer.span(base + s.number(0, "Q"), s.number(1, "Q")) for s in program.tables(4)]
    inline = [entry.raw(0) for entry in program.tables(3)]
    plans = program.tables(1)
    if not plans:
        raise GraphlintError("a .pte with no method in it")
    return [_MethodReader(plan, (inline, segments), buffer).mirror() for plan in plans]


def _delegate(table: Table, stores: tuple[list[memoryview], ...]) -> Delegate:
    reference = table.required(1)
    blob = stores[reference.number(0, "b")][reference.number(1, "I")]
    specs = {spec.text(0): spec.bytes(1) for spec in table.tables(2)}
    return describe_delegate(table.text(0), specs, blob)


class _MethodReader:
    def __init__(self, plan: Table, stores: tuple[list[memoryview], ...], buffer: Buffer) -> None:
        self.plan, self.buffer = plan, buffer
        self.values = plan.tables(2)
        limits.require(len(self.values), 10 * limits.MAX_NODES, "the number of values")
        self.operators = [(op.text(0), op.text(1)) for op in plan.tables(6)]
        self.delegates = [_delegate(table, stores) for table in plan.tables(7)]
        self.nodes: list[Node] = []
        self.current: dict[int, str] = {}

    def mirror(self) -> Mirror:
        inputs = [self.write(index, "input") for index in self.plan.numbers(3, "i")]
        for chain in self.plan.tables(5):
            traces = chain.tables(3)
            for at, instruction in enumerate(chain.tables(2)):
                source = _source(traces[at]) if at < len(traces) else None
                self.instruction(instruction.number(0, "B"), instruction.required(1), source)
        outputs = tuple(self.argument(index) for index in self.plan.numbers(4, "i"))
        kernels = [f"{name}.{overload}".rstrip(".") for name, overload in self.operators]
        arena = sum(self.plan.numbers(8, "q")[1:])
        plan = MethodPlan(arena, len(self.buffer.data), kernels, self.delegates)
        specs = plain_specs(inputs), plain_specs(outputs)
        name = self.plan.text(0)
        return Mirror("runtime", "runtime", self.nodes, outputs, *specs, name, plan=plan)

    def instruction(self, kind: int, call: Table, source: Source | None) -> None:
        if kind == _MOVE:
            moved = {"self": self.argument(call.number(0, "i"))}
            self.write(call.number(1, "i"), "move", args=moved)
        elif kind == _KERNEL:
            name, overload = self.operators[call.number(0, "i")]
            # A kernel's arguments end with its out arguments, and then its result once more.
            *read, result = call.numbers(1, "i")
            written = self.members(result)
            while read and (read[-1] == result or read[-1] in written):
                read.pop()
            marks = Marks(kernel=f"{name}.{overload}".rstrip("."))
            target = f"{name.replace('::', '.')}.{overload}"
            self.call(target, read, written, source=source, marks=marks)
        elif kind == _DELEGATE:
            indices = list(call.numbers(1, "i"))
            delegate = self.delegates[call.number(0, "i")]
            split = self.count_inputs(indices, delegate)
            target = "higher_order.executorch_call_delegate"
            fields = {"source": source, "marks": Marks(delegate=delegate)}
            self.call(target, indices[:split], indices[split:], **fields)

    def count_inputs(self, indices: list[int], delegate: Delegate) -> int:
        """The file does not say where a call's inputs end: outputs are what nothing wrote yet."""
        count = len(indices)
        while (
            count and indices[count - 1] not in self.current and self.is_blank(indices[count - 1])
        ):
            count -= 1
        # State that starts blank is an input all the same, which only the blob can tell.
        blob = delegate.blob
        if blob and count < len(blob.inputs) == len(indices) - len(blob.outputs):
            return len(blob.inputs)
        return count

    def is_blank(self, index: int) -> bool:
        if self.values[index].number(0, "B") != _TENSOR:
            return False
        tensor = self.values[index].required(1)
        extra = tensor.table(9)
        return not tensor.number(5, "I") and not (extra and extra.number(2, "b"))

    def members(self, index: int) -> list[int]:
        value = self.values[index]
        is_list = value.number(0, "B") in _TENSOR_LISTS
        return list(value.required(1).numbers(0, "i")) if is_list else [index]

    def call(self, target: str, read: list[int], written: list[int], **fields: Any) -> None:
        args = {f"arg{position}": self.argument(index) for position, index in enumerate(read)}
        if len(written) == 1 and canonical(target) != "delegate":
            self.write(written[0], target, args=args, **fields)
            return
        name = f"{canonical(target)}_{len(self.nodes)}"
        self.nodes.append(Node(name, canonical(target), target, args, **fields))
        for position, index in enumerate(written):
            self.write(index, "getitem", args={"arg0": Ref(name), "arg1": position})

    def write(self, index: int, target: str, **fields: Any) -> Node:
        if self.values[index].number(0, "B") == _TENSOR:
            tensor = self.values[index].required(1)
            shape, order = tensor.numbers(2, "i"), tensor.numbers(3, "B")
            limits.require(len(shape), limits.MAX_RANK, "the rank of a tensor")
            fields |= {
                "shape": shape,
                "dtype": _DTYPES.get(tensor.number(0, "b"), "unknown"),
                "dim_order": None if order == tuple(range(len(shape))) else order,
                "marks": replace(fields.get("marks", Marks()), dynamic=bool(tensor.number(8, "b"))),
            }
        node = Node(f"{canonical(target)}_{len(self.nodes)}", canonical(target), target, **fields)
        self.nodes.append(node)
        self.current[index] = node.name
        return node

    def argument(self, index: int, in_list: bool = False) -> Any:
        if index < 0:
            return None
        if index in self.current:
            return Ref(self.current[index])
        kind, value = self.values[index].number(0, "B"), self.values[index].table(1)
        if value is None:
            return None
        if kind == _TENSOR:
            return Ref(self.write(index, "stored").name)
        if kind in _SCALARS:
            return value.number(0, _SCALARS[kind])
        if kind in (_INT_LIST, *_TENSOR_LISTS) and not in_list:
            items = value.numbers(0, "q" if kind == _INT_LIST else "i")
            return tuple(self.argument(item, in_list=True) for item in items)
        return value.text(0) if kind == _STRING else None


def _source(frames: Table) -> Source | None:
    lines = (
        f'File "{f.text(0)}", line {f.number(1, "i")}\n    {f.text(3)}' for f in frames.tables(0)
    )
    return locate("\n".join(lines), "")
