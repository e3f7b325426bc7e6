"""What the inputs and outputs of a lowered program stand for: their scales and layouts."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..analysis.quantization import grid_of
from ..formats.io_scales import as_methods
from ..ir.grid import Grid
from ..ir.mirror import Mirror, Node, Ref
from ..ir.operators import DATA_MOVEMENT
from .fx.reader import attribute, mirror_of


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


def interface_grids(graph: Mirror) -> tuple[list[Grid | None], list[Grid | None]]:
    """By the `.pte`'s slots, in which an input that the method writes to is an output too."""
    inputs = [graph[s.name] if s.name else None for s in graph.input_specs if s.role == "user"]
    changed = {spec.name for spec in graph.input_specs if spec.role == "user"}
    pairs = zip(graph.output_specs, graph.outputs)
    values = [value for spec, value in pairs if not spec.is_mutation or spec.target in changed]
    outputs = [graph[value.name] if isinstance(value, Ref) else None for value in values]
    return (
        [_read_as(graph, node) if node else None for node in inputs],
        [_made_as(graph, node) if node else None for node in outputs],
    )


def scale_methods(programs: dict[str, Any]) -> dict[str, float]:
    methods: dict[str, float] = {}
    for name, program in programs.items():
        for side, grids in zip(("input", "output"), interface_grids(mirror_of(program, "edge"))):
            for slot, grid in enumerate(grids):
                methods |= as_methods(name, side, slot, grid) if grid else {}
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
