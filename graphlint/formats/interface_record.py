"""The record in a `.pte` of what its inputs and outputs are in the source model.

It is JSON, kept as named data, which the runtime never loads unless it is asked to.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ..errors import GraphlintError
from ..ir.grid import Grid
from ..ir.mirror import Marks, Mirror, Node, Ref

KEY = "graphlint.interface"
VERSION = 1


@dataclass(frozen=True)
class Port:
    """One input or output. The file holds the model's tensor as `tensor.permute(layout)`."""

    name: str | None = None
    layout: tuple[int, ...] | None = None
    grid: Grid | None = None

    @classmethod
    def of(cls, node: Node | None, is_raw: bool = False) -> Port:
        """With `is_raw`, the data at hand is in the file's layout already."""
        marks = node.marks if node else Marks()
        return cls(marks.name, None if is_raw else marks.layout, marks.grid)

    def to_file(self, value: Any) -> Any:
        """An array of the model's as the file takes it."""
        value = value.transpose(self.layout) if self.layout else value
        return self.grid.quantize(value) if self.grid and value.dtype.kind == "f" else value

    def to_model(self, value: Any, dequantizes: bool = True) -> Any:
        """An array of the file's as the model gives it."""
        value = self.grid.dequantize(value) if self.grid and dequantizes else value
        order = self.layout and sorted(range(len(self.layout)), key=self.layout.__getitem__)
        return value.transpose(order) if order else value


#: A method's inputs and its outputs, by the `.pte`'s slots.
Interface = tuple[Sequence[Port], Sequence[Port]]


def recorded(method: Mirror, is_raw: bool = False) -> Interface:
    """What a compiled method's nodes say of its inputs and outputs."""
    ends = (method[end.name] if isinstance(end, Ref) else None for end in method.outputs)
    return [Port.of(n, is_raw) for n in method.user_inputs], [Port.of(n, is_raw) for n in ends]


def as_record(methods: Mapping[str, Interface], cycles: int | None = None) -> bytes:
    def entry(port: Port) -> dict[str, Any]:
        return {key: value for key, value in asdict(port).items() if value is not None}

    described = {
        name: {"inputs": list(map(entry, inputs)), "outputs": list(map(entry, outputs))}
        for name, (inputs, outputs) in sorted(methods.items())
    }
    document = {"version": VERSION, "methods": described, **({"cycles": cycles} if cycles else {})}
    return json.dumps(document, separators=(",", ":")).encode()


def with_record(methods: Sequence[Mirror], record: bytes) -> list[Mirror]:
    document = json.loads(record)
    if document["version"] != VERSION:
        raise GraphlintError("a later graphlint wrote its record of inputs and outputs")
    known, cycles = document["methods"], document.get("cycles")
    if isinstance(cycles, int):
        methods = [replace(m, plan=m.plan and replace(m.plan, cycles=cycles)) for m in methods]
    return [_described(m, known[m.name]) if m.name in known else m for m in methods]


def _described(method: Mirror, entries: Mapping[str, Any]) -> Mirror:
    ends = zip(method.outputs, entries["outputs"])
    ports = {end.name: entry for end, entry in ends if isinstance(end, Ref)}
    ports |= {node.name: entry for node, entry in zip(method.user_inputs, entries["inputs"])}

    def marked(node: Node) -> Node:
        if not (entry := ports.get(node.name)):
            return node
        layout, grid = tuple(entry.get("layout", ())) or None, entry.get("grid")
        if layout and sorted(layout) != list(range(len(node.shape or ()))):
            raise GraphlintError("its record of inputs and outputs is damaged")
        name = str(entry["name"]) if "name" in entry else None
        return node.marked(name=name, layout=layout, grid=grid and Grid(**grid))

    return replace(method, nodes=list(map(marked, method.nodes)))
