"""The kinds of live program that the Python interface takes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, fx, nn
from torch.export import ExportedProgram

from ...analysis.partitions import cycles
from ...analysis.state import mutated_buffers
from ...engine.prove import Proof, Prover
from ...errors import Declined, GraphlintError
from ...formats.pte import read_pte
from ...ir.mirror import Mirror
from . import proof
from .execution import storage_of, stored_values
from .reader import attribute, mirror_of
from .writer import write_marks


def is_exported(program: Any) -> bool:
    return isinstance(program, ExportedProgram) and program.dialect != "EDGE"


def mirrors_of(program: Any) -> Iterator[Mirror]:
    if isinstance(program, ExportedProgram | fx.GraphModule):
        yield mirror_of(program)
    elif hasattr(program, "partition_tags"):
        yield partition_mirror(program, "forward")
    elif hasattr(program, "_edge_programs"):
        yield from (
            mirror_of(method, "edge", name) for name, method in program._edge_programs.items()
        )
    elif hasattr(program, "executorch_program"):
        yield from read_pte(program.buffer)
    else:
        raise GraphlintError(
            f"cannot check a {type(program).__name__}: give a path, an ExportedProgram, a GraphModule, "
            "a PartitionResult or a program manager (torch.export.export makes the first from a model)"
        )


def fix(program: Any, repair: Callable[[Iterable[Mirror], Prover], list[Mirror]]) -> Any:
    if hasattr(program, "executorch_program"):
        raise GraphlintError(
            "a compiled program cannot be fixed; fix the source program, or lower it under guard"
        )
    if hasattr(program, "partition_tags"):
        result = replace(
            program,
            tagged_exported_program=backup(program.tagged_exported_program),
            partition_tags=dict(program.partition_tags),
        )
        repair(mirrors_of(result), partial(retag, result))
        return result
    before = list(mirrors_of(program))
    after = repair(before, proof.prove)
    fixed = {
        new.name: new.origin if new is old else _with_own_state(new)
        for old, new in zip(before, after)
    }
    return with_programs(program, fixed) if hasattr(program, "_edge_programs") else fixed["forward"]


def _with_own_state(mirror: Mirror) -> Any:
    """A fixed program shares its weights with the original, but not the buffers that it writes."""
    program = mirror.origin
    held = stored_values(mirror)
    stored = {s.target: held[s.name] for s in mirror.input_specs if s.target and s.name in held}
    written = {storage_of(stored[target]) for target in mutated_buffers(mirror)} - {None}
    # Copied together, tensors that share memory still do.
    own = copy.deepcopy({t: v.detach() for t, v in stored.items() if storage_of(v) in written})
    for target, tensor in own.items():
        if isinstance(stored[target], nn.Parameter):
            tensor = nn.Parameter(tensor, stored[target].requires_grad)
        if not isinstance(program, ExportedProgram):
            owner, _, name = target.rpartition(".")
            setattr(attribute(program, owner) if owner else program, name, tensor)
        elif target in program.state_dict:
            program._state_dict = {**program.state_dict, target: tensor}
        else:
            program._constants = {**program.constants, target: tensor}
    return program


def backup(program: Any) -> Any:
    """A copy of the graph that passes can change freely. Weights are shared."""
    shared = {
        id(tensor): tensor for tensor in (*program.state_dict.values(), *program.constants.values())
    }
    shared |= {id(value): value for node in program.graph.nodes for value in node.meta.values()}
    return copy.deepcopy(program, shared)


def with_own_weights(copied: Any) -> Any:
    """A pass that writes to a weight must not change the program that it is compared with."""
    held = copied.state_dict, copied.constants
    tensors = (value for part in held for value in part.values())
    computed = {id(v): v.detach().clone() for v in tensors if getattr(v, "grad_fn", None)}
    objects = {id(v): v for v in copied.constants.values() if not isinstance(v, Tensor)}
    copied._state_dict, copied._constants = copy.deepcopy(held, computed | objects)
    return copied


def with_programs(manager: Any, programs: dict[str, Any]) -> Any:
    """A manager that holds other programs. The user's own manager stays as it was."""
    if all(program is manager._edge_programs[name] for name, program in programs.items()):
        return manager
    changed = copy.copy(manager)
    changed._edge_programs = programs
    return changed


def delegates_in(program: Any) -> list[Any]:
    return [part for part in program.graph_module.modules() if hasattr(part, "processed_bytes")]


def partition_mirror(result: Any, name: str) -> Mirror:
    """Tags that an earlier partitioner left are no part of this result."""
    tags = {None, *result.partition_tags}
    mirror = mirror_of(result.tagged_exported_program, "partition", name)
    return mirror.with_nodes(lambda node: node if node.marks.tag in tags else node.marked(tag=None))


def retag(result: Any, old: Mirror, edited: Mirror, unsafe: bool = False) -> Proof:
    """Write an edit that only changes tags into a partition result."""
    if not changes_only_tags(old, edited):
        raise Declined("a partitioner may not change the graph; use graphlint.guard")
    for before, graph in zip(old.walk(), edited.walk()):
        if len(cycles(graph)) > len(cycles(before)):
            raise Declined("the partitions would form more cycles")
    for before, graph in zip(old.walk(), edited.walk()):
        for node in graph.nodes:
            old_tag = before[node.name].marks.tag
            if node.marks.tag not in (None, old_tag):
                result.partition_tags[node.marks.tag] = result.partition_tags[old_tag]
            write_marks(node.origin, node)
    return Proof(partition_mirror(result, old.name))


def changes_only_tags(old: Mirror, edited: Mirror) -> bool:
    return all(
        graph.by_name.keys() <= before.by_name.keys()
        for before, graph in zip(old.walk(), edited.walk())
    )


def snapshot(program: Any) -> Any:
    """A program or module that stays as it is while passes work in place. Tensors are shared."""
    if isinstance(program, ExportedProgram):
        kept = copy.copy(program)
        kept._graph_module = snapshot(program.graph_module)
        kept._graph_signature = copy.deepcopy(program.graph_signature)
        kept._state_dict, kept._constants = dict(program.state_dict), dict(program.constants)
        return kept
    graph = fx.Graph()
    twins: dict[fx.Node, fx.Node] = {}
    for node in program.graph.nodes:
        twins[node] = graph.node_copy(node, twins.__getitem__)
        twins[node].name = node.name
    module = fx.GraphModule(program, graph)
    for name, child in module.named_children():
        if isinstance(child, fx.GraphModule):
            setattr(module, name, snapshot(child))
    return module


def own_copy(model: fx.GraphModule) -> fx.GraphModule:
    """Metadata stays shared, since fake tensors belong to one mode."""
    shared = {id(value): value for node in model.graph.nodes for value in node.meta.values()}
    shared |= {id(value): value for value in model.meta.values()}
    # torch refuses to copy a tensor that was computed from a parameter, as folded constants are.
    held = (v for part in model.modules() for v in (*part.buffers(False), *vars(part).values()))
    shared |= {id(v): v.detach().clone() for v in held if getattr(v, "grad_fn", None)}
    return copy.deepcopy(model, shared)
