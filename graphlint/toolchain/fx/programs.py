"""The kinds of live program that the Python interface takes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from torch import fx, nn
from torch.export import ExportedProgram

from ...analysis.partitions import cycles
from ...analysis.state import mutated_buffers
from ...compat.internals import set_attribute
from ...compat.programs import backup, programs_of, with_programs, with_tensors
from ...engine.prove import Proof, Prover
from ...errors import Declined, GraphlintError
from ...formats.pte import read_pte
from ...ir.mirror import Mirror
from . import proof
from .execution import storage_of, stored_values
from .reader import mirror_of
from .writer import write_marks


def is_exported(program: Any) -> bool:
    return isinstance(program, ExportedProgram) and program.dialect != "EDGE"


def mirrors_of(program: Any) -> Iterator[Mirror]:
    if isinstance(program, ExportedProgram | fx.GraphModule):
        yield mirror_of(program)
    elif hasattr(program, "partition_tags"):
        yield partition_mirror(program, "forward")
    elif programs_of(program):
        yield from (
            mirror_of(method, "edge", name) for name, method in programs_of(program).items()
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
    return with_programs(program, fixed) if programs_of(program) else fixed["forward"]


def _with_own_state(mirror: Mirror) -> Any:
    """A fixed program shares its weights with the original, but not the buffers that it writes."""
    program = mirror.origin
    held = stored_values(mirror)
    stored = {s.target: held[s.name] for s in mirror.input_specs if s.target and s.name in held}
    written = {storage_of(stored[target]) for target in mutated_buffers(mirror)} - {None}
    # Copied together, tensors that share memory still do.
    own = copy.deepcopy({t: v.detach() for t, v in stored.items() if storage_of(v) in written})
    for target in (target for target in own if isinstance(stored[target], nn.Parameter)):
        own[target] = nn.Parameter(own[target], stored[target].requires_grad)
    if isinstance(program, ExportedProgram):
        return with_tensors(program, own)
    for target, tensor in own.items():
        set_attribute(program, target, tensor)
    return program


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
