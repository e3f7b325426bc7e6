"""Proving on the reference model that two TOSA graphs give the same bits."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from ..analysis import once
from ..errors import Declined
from ..formats.tosa_writer import is_writable
from ..ir.difference import difference
from ..ir.mirror import Mirror, Node, with_references
from ..native.worker import Worker
from .ops import NUMPY_TYPES, Array
from .probes import KINDS, probes
from .reference import Values, ancestry, evaluate, run
from .windows import is_wide

#: For each probe, this much of a graph's tensors is kept, from which a proof can start.
MAX_KEPT_BYTES = 2**26
Pairs = list[tuple[str, str]]


@once
def _known(mirror: Mirror) -> list[Values]:
    """For each probe, the tensors that have been computed."""
    names = [node.name for node in mirror.user_inputs]
    return [dict(zip(names, inputs)) for inputs in probes(mirror, (*KINDS, "extremes"))]


@once
def _kept(mirror: Mirror) -> list[str]:
    narrow = (node for node in mirror.nodes if node.inputs and node.dtype in ("int8", "int16"))
    smallest = sorted(narrow, key=lambda node: node.bytes)
    totals = accumulate(node.bytes for node in smallest)
    return [node.name for node, total in zip(smallest, totals) if total <= MAX_KEPT_BYTES]


def probed(mirror: Mirror, worker: Worker) -> list[tuple[list[Array], list[Array]]]:
    """The inputs and outputs of each probe for which TOSA defines the result."""
    if not is_writable(mirror):
        results = zip(probes(mirror), run(mirror, probes(mirror), worker))
        return [(inputs, outputs) for inputs, outputs in results if outputs is not None]
    runs, outputs = _known(mirror)[: len(KINDS)], [value.name for value in mirror.outputs]
    is_new = any(name not in known for known in runs for name in outputs)
    found = evaluate(mirror, outputs + _kept(mirror) * is_new, runs, worker)
    for known, values in zip(runs, found):
        known |= values or {}
    ends = [node.name for node in mirror.user_inputs], outputs
    sides = (
        [[np.asarray(values[n]) for n in names] for values in found if values is not None]
        for names in ends
    )
    return list(zip(*sides))


def prove_equal(before: Mirror, after: Mirror, worker: Worker) -> None:
    """Raise Declined unless both give the same bits: at the outputs, and wherever they were edited."""
    old_types, new_types = (
        [n.type for n in (*m.user_inputs, *(s[2] for s in m.slots))] for m in (before, after)
    )
    if old_types != new_types:
        raise Declined("the inputs or outputs would change")
    # It keeps the tensors from which the edited part can start.
    probed(before, worker)
    inputs = {new.name: old.name for old, new in zip(before.user_inputs, after.user_inputs)}
    try:
        _compare(before, after, inputs | _untouched(before, after), worker)
    except Declined:
        # An edit may hand an untouched operator other values, and make up for that later.
        _compare(before, after, inputs, worker)


def _untouched(before: Mirror, after: Mirror) -> dict[str, str]:
    """The narrow values whose operators are as they were, back to narrow operands."""
    same: set[str] = set()
    for new in after.nodes:
        if not (old := before.by_name.get(new.name)) or new.op == "input":
            continue
        args = with_references(old.args, (after.replaced.get(name, name) for name in old.inputs))
        reads = zip(before.operands(old), after.operands(new))
        if (old.target, old.type, args) == (new.target, new.type, new.args) and all(
            was.type == now.type
            and (_can_be_given(now) or (was.name == now.name and now.name in same))
            for was, now in reads
        ):
            same.add(new.name)
    return {name: name for name in same if _can_be_given(after[name])}


def _can_be_given(node: Node) -> bool:
    return node.op == "input" or (
        node.op != "const" and node.dtype in NUMPY_TYPES and not is_wide(node)
    )


def _compare(before: Mirror, after: Mirror, same: dict[str, str], worker: Worker) -> None:
    """`same` names the old value of each that is equal if its operands are. Only the others are run."""
    pairs = [(old.name, new.name) for old, new in zip(before.outputs, after.outputs)]
    pairs += _edited_values(before, after) + _operands(before, after, same)
    pairs = [(old, new) for old, new in dict.fromkeys(pairs) if same.get(new) != old]
    changed = ancestry(after, [new for _, new in pairs], same)
    given = {name: same[name] for name in changed if name in same}
    results = evaluate(
        before, [*given.values(), *(old for old, _ in pairs)], _known(before), worker
    )
    if not (defined := {at: values for at, values in enumerate(results) if values is not None}):
        raise Declined("the reference model gives no defined result to compare")
    runs = [{new: values[old] for new, old in given.items()} for values in defined.values()]
    for old, new in zip(defined.values(), evaluate(after, [new for _, new in pairs], runs, worker)):
        if new is None:
            raise Declined("the result would become undefined")
        for old_name, new_name in pairs:
            if difference(np.ravel(old[old_name]), np.ravel(new[new_name])):
                raise Declined(f"the reference model gives other bits for {old_name}")
    equal = same | {new: old for old, new in pairs}
    for at in defined:
        known = _known(before)[at]
        _known(after)[at] |= {
            new: known[old]
            for new, old in equal.items()
            if old in known and after[new].type == before[old].type
        }


def _operands(before: Mirror, after: Mirror, same: dict[str, str]) -> Pairs:
    """What the untouched operators read, in the old graph and in the new."""
    given = {node.name for node in after.nodes if _can_be_given(node)}
    inner = (
        ancestry(after, [source for name in same for source in after[name].inputs], given) - given
    )
    readers = (
        node for node in after.nodes if node.inputs and (node.name in same or node.name in inner)
    )
    pairs = (pair for node in readers for pair in zip(before[node.name].inputs, node.inputs))
    return [(old, new) for old, new in pairs if new in given]


def _edited_values(before: Mirror, after: Mirror) -> Pairs:
    """Deep in a model a wrong value can be rounded away, so it is compared where it is made."""
    replaced = after.replaced
    pairs = []
    for old in before.nodes:
        new = after.by_name.get(replaced.get(old.name, old.name))
        if new is None or is_wide(old) or old.dtype not in NUMPY_TYPES or not old.inputs:
            continue
        follows_wide_edit = any(name in replaced and is_wide(before[name]) for name in old.inputs)
        if new.inputs and (new.name != old.name or follows_wide_edit):
            pairs.append((old.name, new.name))
    return pairs
