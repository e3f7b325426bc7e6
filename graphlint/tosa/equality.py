"""Checking a rewritten TOSA graph against the one before it: by a proof, or else by tests."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..errors import Declined
from ..ir.difference import difference
from ..ir.mirror import Mirror
from ..native.worker import Worker
from .bounds import pinning
from .disproof import Contest
from .frontier import Graph
from .interpreter import Adjust
from .ops import NUMPY_TYPES
from .probes import KINDS, probes
from .proof import on_fingerprints, prove
from .running import is_runnable, tensors
from .windows import is_wide


def require_equal(before: Mirror, after: Mirror, worker: Worker) -> str | None:
    """None if both give the same bits for all inputs, or why that was only tested.

    Raises Declined if they differ, or cannot be compared.
    """
    old_types, new_types = (
        [n.type for n in (*m.user_inputs, *(s[2] for s in m.slots))] for m in (before, after)
    )
    if old_types != new_types:
        raise Declined("the inputs or outputs would change")
    # The first probe shows that TOSA defines a result, and would show a gross fault of the prover.
    probed = _on_probes(before, after, worker)
    if differs := next(probed):
        raise Declined(differs)
    unproved = obstacle_to_proof(before, after)
    if unproved and (differs := next(filter(None, probed), None)):
        raise Declined(differs)
    can_be_forced = unproved and is_runnable(before) and is_runnable(after)
    if can_be_forced and (found := Contest(before, Graph(after)).on_forced_operands()):
        raise Declined(found.description)
    return unproved


def obstacle_to_proof(before: Mirror, after: Mirror) -> str | None:
    """Fingerprints do not show that a channel is constant. Bounds do, at the cost of more runs."""

    def attempt(old: Adjust | None, new: Adjust | None) -> None:
        # Most rewrites of a transformer have made a table of some chain.
        prove(before, lambda _, inputs: on_fingerprints(after, inputs, new), old, fuses_first=True)

    try:
        try:
            attempt(None, None)
        except Declined:
            if not (pins := pinning(before)):
                raise
            attempt(pins, pinning(after))
    except Declined as reason:
        return str(reason)
    return None


def _on_probes(before: Mirror, after: Mirror, worker: Worker) -> Iterator[str | None]:
    """How the two differ, for each probe on which TOSA defines the earlier one's result."""
    pairs = [(old.name, new.name) for old, new in zip(before.outputs, after.outputs)]
    pairs += _edited_values(before, after)
    is_defined = False
    for inputs in probes(before, (*KINDS, "extremes")):
        if (old := tensors(before, inputs, [name for name, _ in pairs], worker)) is None:
            continue
        is_defined = True
        if (new := tensors(after, inputs, [name for _, name in pairs], worker)) is None:
            yield "the result would become undefined"
            continue
        changed = (a for a, b in pairs if difference(np.ravel(old[a]), np.ravel(new[b])))
        yield next((f"{name} would get other bits" for name in changed), None)
    if not is_defined:
        raise Declined("TOSA leaves the result undefined for every probe")


def _edited_values(before: Mirror, after: Mirror) -> list[tuple[str, str]]:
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
