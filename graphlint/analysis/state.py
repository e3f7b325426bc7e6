"""The buffers and inputs that a program mutates, and the values that depend on constants alone."""

from __future__ import annotations

import re

from ..ir.mirror import Mirror, Node
from ..ir.operators import is_in_place, is_pure
from . import once
from .aliasing import storage

_DIRECT = ("copy_", "index_put_", "index_copy_")


@once
def in_place_writes(mirror: Mirror) -> dict[str, list[Node]]:
    """The in-place operators that reach each input, under its name as a mutation target."""
    owner = storage(mirror)
    writes: dict[str, list[Node]] = {}
    for node in mirror.nodes:
        spec = mirror.spec_of.get(owner[node.name]) if is_in_place(node) else None
        if spec and spec.name and not _only_resets_gradients(node):
            writes.setdefault(spec.target or spec.name, []).append(node)
    return writes


def _only_resets_gradients(node: Node) -> bool:
    return node.op in ("detach_", "requires_grad_")


@once
def mutated(mirror: Mirror) -> dict[str, Node]:
    """The input node of every mutation target, in functional and in-place programs alike."""
    declared = [spec.target or "" for spec in mirror.output_specs if spec.is_mutation]
    targets = [*declared, *in_place_writes(mirror)]
    return {target: mirror.by_target[target] for target in targets if target in mirror.by_target}


def in_any_layer(target: str) -> str:
    """A buffer's name without the numbers of the layers that hold it."""
    return re.sub(r"(?<![^.])\d+\.", "", target)


@once
def mutated_buffers(mirror: Mirror) -> dict[str, Node]:
    return {t: n for t, n in mutated(mirror).items() if mirror.spec_of[n.name].role != "user"}


@once
def constants(mirror: Mirror) -> frozenset[str]:
    """Values that are the same on every call."""
    changing = {node.name for node in mutated(mirror).values()}
    known: set[str] = set()
    for node in mirror.nodes:
        if node.op == "input":
            spec = mirror.spec_of.get(node.name)
            if spec and spec.role != "user" and node.name not in changing:
                known.add(node.name)
        elif is_pure(node) and known.issuperset(node.inputs):
            known.add(node.name)
    return frozenset(known)


def is_statistic(buffer: str) -> bool:
    """Batch norm updates these while it trains, and conversion folds them away."""
    return buffer.rpartition(".")[2] in ("num_batches_tracked", "running_mean", "running_var")


def holds_only_zeros(node: Node) -> bool | None:
    """Whether a stored tensor is all zeros, or None if its data cannot be read."""
    data = node.read() if node.read else None
    return None if data is None else data.count(0) == len(data)


def fragile_writes(mirror: Mirror) -> dict[str, list[Node]]:
    """Buffer updates that quantization loses: all but a single write straight into the buffer."""
    return {
        target: writes
        for target, writes in in_place_writes(mirror).items()
        if target in mutated_buffers(mirror)
        and mirror.by_target[target].is_float
        and not (
            len(writes) == 1 and writes[0].op in _DIRECT and mirror.operand(writes[0]).op == "input"
        )
    }
