"""The program around an edited graph: its signature, call graph and example inputs."""

from __future__ import annotations

import copy
from dataclasses import astuple, replace
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument

from ...compat.internals import tree_flatten, tree_unflatten
from ...compat.programs import with_parts, with_tensors
from ...errors import Declined
from ...ir.edit import Conversion
from ...ir.mirror import Mirror
from .writer import module_for, new_constants


def rebuilt(mirror: Mirror) -> Any:
    """A new program or module for an edited mirror. The one that it came from stays as it was."""
    original = mirror.origin
    if not isinstance(original, ExportedProgram):
        return module_for(mirror, original)
    module, added = module_for(mirror, original.graph_module), new_constants(mirror)
    signature = _signature(original.graph_signature, mirror, module.graph.output_node().args[0])
    signature.input_specs[:0] = [InputSpec(InputKind.BUFFER, TensorArgument(n), n, True) for n in added]  # fmt: skip
    stored, examples = original.state_dict | original.constants, original.example_inputs
    converted = {
        target: adapted(stored[target], node.marks.conversion)
        for target, node in mirror.by_target.items()
        if target and target in stored and node.marks.conversion
    }
    if examples and any(node.marks.conversion for node in mirror.user_inputs):
        examples = _adapted_examples(examples, mirror)
    program = with_parts(
        with_tensors(original, added | converted),
        graph_module=module,
        graph_signature=signature,
        module_call_graph=_call_graph(original.module_call_graph, mirror),
        example_inputs=examples,
    )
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
    leaves, layout = tree_flatten(examples)
    names = [spec.name for spec in mirror.input_specs if spec.role == "user"]
    changes = [mirror[name].marks.conversion if name else None for name in names]
    return tree_unflatten(list(map(adapted, leaves, changes)), layout)
