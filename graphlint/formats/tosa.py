"""`.tosa` flatbuffers. Shapes, weights and zero points become arguments of their operator."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..errors import GraphlintError
from ..ir.mirror import ELEMENT_BYTES, Constant, Marks, Mirror, Node, Ref, plain_specs
from ..ir.operators import canonical
from . import limits
from .flat import Buffer, Table
from .tosa_schema import ATTRIBUTES, DTYPES, OPERATORS, PARAMETERS


def read_tosa(data: bytes, name: str = "main") -> Mirror:
    buffer = Buffer(data)
    root = buffer.root
    version = _version(root)
    regions = {region.text(0): region.tables(1)[0] for region in root.tables(1)}
    if "main" not in regions:
        raise GraphlintError("the TOSA graph has no region called main")
    mirror = _BlockReader(buffer, regions, "main").mirror(name)
    return replace(mirror, tosa_version=version, origin=data)


def result_names(data: bytes) -> list[str]:
    """What each operator of the main block writes, in file order."""
    region = next(region for region in Buffer(data).root.tables(1) if region.text(0) == "main")
    return ["".join(operator.texts(4)[:1]) for operator in region.tables(1)[0].tables(1)]


def _version(root: Table) -> tuple[int, int, int, bool]:
    table = root.required(0)
    major, minor, patch = (table.number(field, "i", -1) for field in range(3))
    draft = table.number(3, "?", True)
    if major < 0:
        raise GraphlintError("a TOSA file with no version; only TOSA 1.0 and 1.1 are read")
    # Drafts of 1.0 number their operators in two ways, and do not say which.
    if (major, minor) not in ((1, 0), (1, 1)) or (draft and (minor, patch) == (0, 0)):
        named = f"{major}.{minor}.{patch}{' draft' if draft else ''}"
        raise GraphlintError(f"TOSA {named} is not read, only the released 1.0 and 1.1")
    return major, minor, patch, draft


class _BlockReader:
    def __init__(
        self,
        buffer: Buffer,
        regions: dict[str, Table],
        region: str,
        outer: _BlockReader | None = None,
    ) -> None:
        self.depth: int = outer.depth + 1 if outer else 0
        limits.require(self.depth, limits.MAX_NESTING, "the nesting of graphs")
        self.buffer, self.regions = buffer, regions
        self.block, self.is_nested = regions[region], outer is not None
        self.tensors = {tensor.text(0): tensor for tensor in self.block.tables(2)}
        self.shapes = {shape.text(0): shape for shape in self.block.tables(5)}
        # A region can read the constants of the regions around it.
        self.literals: dict[str, Any] = dict(outer.literals) if outer else {}
        buffer.spend(len(self.literals))

    def mirror(self, name: str) -> Mirror:
        operators = self.block.tables(1)
        limits.require(len(operators), limits.MAX_NODES, "the number of operators")
        calls = [(_operator_name(table), table) for table in operators]
        for kind, table in calls:
            if kind in ("CONST", "CONST_SHAPE"):
                (result,) = table.texts(4)
                self.literals[result] = self.literal(result)
        inputs = [self.node(tensor, "input") for tensor in self.block.texts(3)]
        body = [n for i, (kind, table) in enumerate(calls) for n in self.call(kind, table, i)]
        outputs = tuple(map(Ref, self.block.texts(4)))
        read = dict.fromkeys([i for node in body for i in node.inputs] + [o.name for o in outputs])
        defined = {node.name for node in inputs + body}
        stored = [
            self.stored(name) for name in read if name not in defined and self.is_stored(name)
        ]
        nodes = _in_order(inputs + stored + body)
        return Mirror(
            "tosa", "tosa", nodes, outputs, plain_specs(inputs), plain_specs(outputs), name
        )

    def is_stored(self, name: str) -> bool:
        """A nested region may also read the values of the regions around it."""
        return name in self.literals or self.is_nested or self.is_variable(name)

    def is_variable(self, name: str) -> bool:
        return name in self.tensors and bool(self.tensors[name].number(4, "?"))

    def stored(self, name: str) -> Node:
        value = self.literals.get(name)
        if not isinstance(value, Constant):
            return self.node(name, "tosa.VARIABLE" if value is None else "tosa.CONST_SHAPE")
        node = self.node(name, "tosa.CONST", args={"value": value}, read=lambda: value.data)
        return replace(node, shape=value.shape, dtype=value.dtype)

    def literal(self, name: str) -> Constant | tuple[int, ...]:
        if name in self.shapes:
            shape = self.shapes[name]
            return struct.unpack_from(f"<{shape.number(1, 'I')}q", shape.bytes(2))
        tensor = self.tensors[name]
        dtype, dims = DTYPES[tensor.number(2, "I")], tensor.numbers(1, "i")
        limits.require(len(dims), limits.MAX_RANK, f"the rank of {name}")
        data = tensor.bytes(3)
        if tensor.number(7, "Q") > 1:
            self.buffer.spend(tensor.number(8, "Q"))
            data = bytes(self.buffer.span(tensor.number(7, "Q"), tensor.number(8, "Q")))
        if dtype in ELEMENT_BYTES:
            data = data[: math.prod(dims) * ELEMENT_BYTES[dtype]]
        return Constant(dtype, dims, data, name)

    def node(self, name: str, target: str, **fields: Any) -> Node:
        if tensor := self.tensors.get(name):
            fields |= {"shape": tensor.numbers(1, "i"), "dtype": DTYPES[tensor.number(2, "I")]}
            limits.require(len(fields["shape"]), limits.MAX_RANK, f"the rank of {name}")
        return Node(name, canonical(target), target, **fields)

    def call(self, kind: str, table: Table, index: int) -> Iterator[Node]:
        if kind in ("CONST", "CONST_SHAPE", "VARIABLE"):
            return
        operands, results = table.texts(3), table.texts(4)
        count, parameters = PARAMETERS.get(kind, (len(operands), []))
        if len(operands) != count + len(parameters) or not (operands or kind in ("CUSTOM",)):
            raise GraphlintError(f"{kind} number {index} has {len(operands)} operands")
        args: dict[str, Any] = {"operands": tuple(map(Ref, operands[:count]))}
        args |= {key: self.literals.get(v, Ref(v)) for key, v in zip(parameters, operands[count:])}
        attributes = table.table(2)
        for field, (key, form) in enumerate(ATTRIBUTES.get(kind, ())):
            args[key] = self.attribute(attributes or table.required(2), field, form)
        writes_variable = any(map(self.is_variable, results))
        kind = "VARIABLE_WRITE" if writes_variable and kind == "IDENTITY" else kind
        if len(results) == 1 and kind != "VARIABLE_WRITE":
            marks = Marks(location=place.text(0) if (place := table.table(5)) else "")
            yield self.node(results[0], f"tosa.{kind}", args=args, marks=marks)
            return
        name = f"{kind.lower()}__{index}"
        yield self.node(name, f"tosa.{kind}", args=args)
        for position, result in enumerate(results if kind != "VARIABLE_WRITE" else []):
            yield self.node(result, "getitem", args={"arg0": Ref(name), "arg1": position})

    def attribute(self, table: Table, field: int, form: str) -> Any:
        if form == "graph":
            region = table.text(field)
            return _BlockReader(self.buffer, self.regions, region, self).mirror(region)
        if form == "ints":
            return table.numbers(field, "i")
        if form == "bytes":
            return table.bytes(field)
        return table.text(field) if form == "text" else table.number(field, form)


def _operator_name(table: Table) -> str:
    number = table.number(0, "I")
    return OPERATORS[number] if 0 < number < len(OPERATORS) else f"OPERATOR_{number}"


def _in_order(nodes: list[Node]) -> list[Node]:
    """TOSA links operators by name alone, so a file may list a reader before its producer."""
    position = {node.name: index for index, node in enumerate(nodes)}
    edges = [(position[i], at) for at, n in enumerate(nodes) for i in n.inputs if i in position]
    if all(producer < reader for producer, reader in edges):
        return nodes
    import networkx as nx

    graph: nx.DiGraph[int] = nx.DiGraph(edges)
    graph.add_nodes_from(range(len(nodes)))
    if not nx.is_directed_acyclic_graph(graph):
        return nodes
    return [nodes[index] for index in nx.lexicographical_topological_sort(graph)]
