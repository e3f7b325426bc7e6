"""`.pte` programs: one mirror per method, with kernels and delegate calls as nodes.

A `.pte` writes into numbered values, some more than once. Each write becomes a node of its own.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..ir.delegate import Delegate
from ..ir.mirror import Marks, MethodPlan, Mirror, Node, Ref, plain_specs
from ..ir.operators import ELEMENTWISE, canonical
from ..ir.source import Source, locate
from . import interface_record, limits
from .flat import Table
from .io_scales import with_scales
from .pte_file import (
    COPY_INDEX,
    DELEGATE,
    DTYPES,
    INT_LIST,
    JUMP_IF_FALSE,
    KERNEL,
    MOVE,
    SCALARS,
    STRING,
    TENSOR,
    TENSOR_LISTS,
    PteFile,
    scalar,
)
from .pte_liveness import Step, overwritten
from .pte_state import has_prologue, reset_by_loading, shared_offset, shared_size

#: The most instructions whose paths are followed.
_MAX_FOLLOWED = 2000
#: A delegate for Ethos-U has read all of its inputs before it writes.
_COPIES = {"identity", "reshape", "copy", "delegate"}


def read_pte(data: Any, folder: Path | None = None) -> list[Mirror]:
    file = PteFile(data, folder)
    methods = with_scales([_MethodReader(plan, file).mirror() for plan in file.plans])
    record = file.own_data.get(interface_record.KEY)
    return methods if record is None else interface_record.with_record(methods, bytes(record))


class _MethodReader:
    def __init__(self, plan: Table, file: PteFile) -> None:
        self.plan, self.file = plan, file
        self.values = plan.tables(2)
        limits.require(len(self.values), 10 * limits.MAX_NODES, "the number of values")
        self.operators = [(op.text(0), op.text(1)) for op in plan.tables(6)]
        self.delegates = list(map(file.delegate, plan.tables(7)))
        self.has_prologue = has_prologue(plan)
        self.nodes: list[Node] = []
        self.current: dict[int, str] = {}
        #: The nodes of values that are read before any instruction has written them.
        self.stored: dict[int, str] = {}
        self.steps: list[Step] = []

    def mirror(self) -> Mirror:
        inputs = [self.write(index, "input") for index in self.plan.numbers(3, "i")]
        for chain in self.plan.tables(5)[self.has_prologue :]:
            traces = chain.tables(3)
            for at, instruction in enumerate(chain.tables(2)):
                source = _source(traces[at]) if at < len(traces) else None
                self.instruction(instruction.number(0, "B"), instruction.required(1), source)
        outputs = tuple(self.argument(index) for index in self.plan.numbers(4, "i"))
        kernels = self.file.kernels(self.plan.text(0))
        arena = sum(self.plan.numbers(8, "q")[1:])
        size, lost = len(self.file.buffer.data), self.overwritten()
        plan = MethodPlan(arena, size, kernels, self.delegates, self.file.external, lost)
        # A prologue's marks are stored too, but the method's own instructions never touch them.
        reset = [i for i in reset_by_loading(self.plan, self.file.plans) if i in self.stored]
        plan = replace(
            plan,
            shares_state=bool(shared_size(self.plan)),
            reset_by_loading=[self.stored[i] for i in reset],
        )
        specs = plain_specs(inputs), plain_specs(outputs)
        name = self.plan.text(0)
        return Mirror("runtime", "runtime", self.nodes, outputs, *specs, name, plan=plan)

    def overwritten(self) -> dict[str, str] | None:
        """Only branches and loops are planned apart from the rest, so only they can clash with it."""
        if all(len(step.next) < 2 for step in self.steps):
            return {}
        if len(self.steps) > _MAX_FOLLOWED:
            return None
        places = {}
        for index in (i for step in self.steps for i in step.writes):
            tensor = self.values[index].table(1) if self.values[index].number(0, "B") == TENSOR else None  # fmt: skip
            if tensor and (place := tensor.table(6)):
                start, size = place.number(1, "I"), self.by_name[self.current[index]].bytes
                places[index] = place.number(0, "I"), start, start + size
        found = overwritten([*self.steps, Step(self.plan.numbers(4, "i"))], places)
        return {self.current[value]: self.current[by] for value, by in found.items()}

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    def instruction(self, kind: int, call: Table, source: Source | None) -> None:
        self.steps.append(Step(next=[len(self.steps) + 1]))
        if kind == JUMP_IF_FALSE:
            condition, target = call.number(0, "i"), call.number(1, "i")
            # A jump on a constant that nothing writes is always taken.
            may_go_on = self.steps[-1].next if condition in self.current else []
            self.steps[-1] = Step([condition], next=[*may_go_on, target])
        elif kind == MOVE:
            ends = [call.number(0, "i")], [call.number(1, "i")]
            self.steps[-1] = Step(*ends, True, self.steps[-1].next)
            moved = {"self": self.argument(call.number(0, "i"))}
            self.write(call.number(1, "i"), "move", args=moved)
        elif kind == KERNEL:
            name, overload = self.operators[call.number(0, "i")]
            # A kernel's arguments end with its out arguments, and then its result once more.
            *read, result = call.numbers(1, "i")
            written = self.members(result)
            if name == COPY_INDEX:
                read, written = [*read[1:], result], read[:1]
                result = written[0]
            while read and (read[-1] == result or read[-1] in written):
                read.pop()
            marks = Marks(kernel=f"{name}.{overload}".rstrip("."))
            target = f"{name.replace('::', '.')}.{overload}"
            self.call(target, read, written, source=source, marks=marks)
        elif kind == DELEGATE:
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
        if self.values[index].number(0, "B") != TENSOR:
            return False
        tensor = self.values[index].required(1)
        extra = tensor.table(9)
        return not tensor.number(5, "I") and not (extra and extra.number(2, "b"))

    def members(self, index: int) -> list[int]:
        value = self.values[index]
        is_list = value.number(0, "B") in TENSOR_LISTS
        return list(value.required(1).numbers(0, "i")) if is_list else [index]

    def call(self, target: str, read: list[int], written: list[int], **fields: Any) -> None:
        reads = [member for index in read if index >= 0 for member in self.members(index)]
        op = canonical(target)
        is_in_step = op in ELEMENTWISE | _COPIES or op.endswith("_")
        is_view = target.startswith("executorch_prim.et_view")
        self.steps[-1] = Step(reads, written, is_view, self.steps[-1].next, is_in_step)
        args = {f"arg{position}": self.argument(index) for position, index in enumerate(read)}
        if len(written) == 1 and canonical(target) != "delegate":
            self.write(written[0], target, args=args, **fields)
            return
        name = f"{canonical(target)}_{len(self.nodes)}"
        self.nodes.append(Node(name, canonical(target), target, args, **fields))
        for position, index in enumerate(written):
            self.write(index, "getitem", args={"arg0": Ref(name), "arg1": position})

    def write(self, index: int, target: str, **fields: Any) -> Node:
        if self.values[index].number(0, "B") == TENSOR:
            tensor = self.values[index].required(1)
            if (extra := tensor.table(9)) and extra.number(2, "b"):
                self.file.named(extra.text(1))
            shape, order = tensor.numbers(2, "i"), tensor.numbers(3, "B")
            limits.require(len(shape), limits.MAX_RANK, "the rank of a tensor")
            fields |= {
                "shape": shape,
                "dtype": DTYPES.get(tensor.number(0, "b"), "unknown"),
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
        if kind == TENSOR:
            is_started = self.has_prologue and shared_offset(self.values[index]) is not None
            is_blank = self.is_blank(index) and value.has(6) and not is_started
            name = (extra.text(1) or None) if (extra := value.table(9)) else None
            marks = Marks(keeps_initial=not is_blank, name=name)
            self.stored[index] = self.write(index, "stored", marks=marks).name
            return Ref(self.stored[index])
        if kind in SCALARS:
            return scalar(kind, value)
        if kind in (INT_LIST, *TENSOR_LISTS) and not in_list:
            items = value.numbers(0, "q" if kind == INT_LIST else "i")
            return tuple(self.argument(item, in_list=True) for item in items)
        return value.text(0) if kind == STRING else None


def _source(frames: Table) -> Source | None:
    lines = (
        f'File "{f.text(0)}", line {f.number(1, "i")}\n    {f.text(3)}' for f in frames.tables(0)
    )
    return locate("\n".join(lines), "")
