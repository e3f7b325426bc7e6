"""What the inputs and outputs of a lowered program stand for: their names, layouts and scales."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...analysis.quantization import grid_of
from ...compat.internals import attribute
from ...formats.interface_record import Interface, Port
from ...formats.io_scales import as_methods
from ...ir.grid import Grid
from ...ir.mirror import Mirror, Node, Ref
from ...ir.operators import DATA_MOVEMENT
from .reader import mirror_of


class Layouts(NamedTuple):
    """The orders of axes that fixes have given a method's tensor inputs and its results."""

    inputs: dict[int, tuple[int, ...]]
    results: dict[int, tuple[int, ...]]

    def after(self, edited: Mirror) -> Layouts:
        inputs = {at: node.marks.conversion for at, node in enumerate(edited.user_inputs)}
        updates = sum(spec.is_mutation for spec in edited.output_specs)
        outputs = edited.edit.converted_outputs if edited.edit else {}
        return Layouts(
            self.inputs | {at: how for at, how in inputs.items() if isinstance(how, tuple)},
            self.results
            | {s - updates: how for s, how in outputs.items() if isinstance(how, tuple)},
        )


def interface_of(graph: Mirror, layouts: Layouts, source: Mirror | None = None) -> Interface:
    """By the `.pte`'s slots, in which an input that the method writes to is an output too.

    `source` is the exported program, which has the user's names.
    """
    specs = [spec for spec in graph.input_specs if spec.role == "user"]
    tensors = {node.name: at for at, node in enumerate(graph.user_inputs)}
    names = [node.name for node in (source or graph).user_inputs]

    def given(name: str | None) -> Port:
        if name is None:
            return Port()
        at = tensors[name]
        own = names[at] if len(names) == len(tensors) else name
        return Port(own, layouts.inputs.get(at), _read_as(graph, graph[name]))

    pairs = list(zip(graph.output_specs, graph.outputs))
    changed = [
        given(spec.target) for spec, _ in pairs if spec.is_mutation and spec.target in tensors
    ]
    values = [value for spec, value in pairs if not spec.is_mutation]
    results = [
        Port(name, layouts.results.get(at), _made_as(graph, graph[v.name]) if isinstance(v, Ref) else None)
        for at, (v, name) in enumerate(zip(values, _result_names(source or graph, len(values))))
    ]  # fmt: skip
    return [given(spec.name) for spec in specs], changed + results


def _result_names(graph: Mirror, count: int) -> Sequence[str | None]:
    """The keys of dictionaries that the model returns, and the fields of named tuples, joined by `_`."""
    layout = graph.origin.call_spec.out_spec
    if layout is None or layout.num_leaves != count:
        return [None] * count
    return [None if all(map(str.isdigit, path)) else "_".join(path) for path in _paths(layout)]


def _paths(layout: Any) -> Iterator[tuple[str, ...]]:
    if layout.is_leaf():
        yield ()
        return
    keys, children = getattr(layout.context, "_fields", layout.context), layout.children()
    are_names = isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)
    keys = keys if are_names and len(keys) == len(children) else map(str, range(len(children)))
    for key, child in zip(keys, children):
        yield from ((key, *path) for path in _paths(child))


def scale_methods(interfaces: Mapping[str, Interface]) -> dict[str, float]:
    methods: dict[str, float] = {}
    for name, interface in interfaces.items():
        for side, ports in zip(("input", "output"), interface):
            for slot, port in enumerate(ports):
                methods |= as_methods(name, side, slot, port.grid) if port.grid else {}
    return methods


def _source(graph: Mirror, call: Node) -> Mirror:
    module = attribute(graph.origin.graph_module, call.origin.args[0].target)
    return mirror_of(module.original_module)


def _read_as(graph: Mirror, node: Node) -> Grid | None:
    for user in graph.users(node) if not node.is_float else ():
        if user.op == "delegate":
            source = _source(graph, user)
            grid = _read_as(source, source.user_inputs[user.inputs.index(node.name)])
        else:
            grid = _read_as(graph, user) if user.op in DATA_MOVEMENT else grid_of(user)
        if grid:
            return grid
    return None


def _made_as(graph: Mirror, node: Node) -> Grid | None:
    if node.is_float or not node.inputs:
        return None
    operand = graph.operand(node)
    if node.op == "getitem" and operand.op == "delegate":
        source = _source(graph, operand)
        return _made_as(source, source[source.outputs[node.origin.args[1]].name])
    return _made_as(graph, operand) if node.op in DATA_MOVEMENT else grid_of(node)
