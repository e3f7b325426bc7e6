"""The program around an edited graph: its signature, call graph and example inputs."""

from __future__ import annotations

import copy
from dataclasses import astuple, replace
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument

from ...errors import Declined
from ...ir.mirror import Conversion, Mirror
from .writer import module_for, new_constants


def rebuilt(mirror: Mirror) -> Any:
    """A new program or module for an edited mirror. The one that it came from stays as it was."""
    original = mirror.origin
    if not isinstance(original, ExportedProgram):
        return module_for(mirror, original)
    program = copy.copy(original)
    program._graph_module = module_for(mirror, original.graph_module)
    returned = program.graph.output_node().args[0]
    program._graph_signature = _signature(original.graph_signature, mirror, returned)
    if added := new_constants(mirror):
        program._state_dict = {**original.state_dict, **added}
        specs = [InputSpec(InputKind.BUFFER, TensorArgument(name), name, True) for name in added]
        program.graph_signature.input_specs[:0] = specs
    for target, node in mirror.by_target.items():
        held = "_state_dict" if target in original.state_dict else "_constants"
        if node.marks.conversion and target in (values := getattr(program, held)):
            setattr(
                program, held, {**values, target: adapted(values[target], node.marks.conversion)}
            )
    program._module_call_graph = _call_graph(original.module_call_graph, mirror)
    if original.example_inputs and any(node.marks.conversion for node in mirror.user_inputs):
        program._example_inputs = _adapted_examples(original.example_inputs, mirror)
    program.validate()
    return program


def _signature(signature: Any, mirror: Mirror, returned: Any) -> ExportGraphSignature:
    order = (mirror.edit and mirror.edit.output_order) or range(len(returned))
    outputs = [copy.deepcopy(signature.output_specs[slot]) for slot in order]
    for spec, value in zip(outputs, returned):
        if isinstance(value, fx.Node):
            spec.arg.name = value.name
    return ExportGraphSignature(copy.deepcopy(signature.input_specs), outputs)


def _call_graph(entries: Any, mirror: Mirror) -> Any:
    """Submodules whose signatures were preserved name their inputs and outputs."""
    entries = [copy.copy(entry) for entry in entries]
    for entry in (entry for entry in entries if entry.signature and entry.fqn):
        renamed = {}
        for side in ("inputs", "outputs"):
            renamed[side] = copy.deepcopy(getattr(entry.signature, side))
            for argument in (a for a in renamed[side] if hasattr(a, "name") and a.name):
                argument.name = mirror.replaced.get(argument.name, argument.name)
                if argument.name not in mirror.by_name:
                    raise Declined(f"the preserved signature of {entry.fqn} would lose a value")
        entry.signature = replace(entry.signature, **renamed)
    return entries


def adapted(value: Any, conversion: Conversion | None) -> Any:
    """An old input or output as a changed calling convention has it."""
    if conversion is None:
        return value
    if isinstance(conversion, tuple):
        return value.permute(conversion).contiguous()
    *numbers, dtype = astuple(conversion)
    return torch.ops.quantized_decomposed.quantize_per_tensor(
        value, *numbers, getattr(torch, dtype)
    )


def _adapted_examples(examples: Any, mirror: Mirror) -> Any:
    leaves, layout = torch.utils._pytree.tree_flatten(examples)
    names = [spec.name for spec in mirror.input_specs if spec.role == "user"]
    changes = [mirror[name].marks.conversion if name else None for name in names]
    return torch.utils._pytree.tree_unflatten(list(map(adapted, leaves, changes)), layout)
