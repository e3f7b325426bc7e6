"""Proving that another program gives a TOSA graph's bits, for all inputs that TOSA defines."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..analysis.by_heads import by_heads
from ..errors import Declined
from ..integers.fingerprints import Algebra
from ..integers.primitives import OutOfRange, Values
from ..integers.rules import RULES
from ..ir.mirror import Mirror
from .interpreter import Adjust, interpret, require_runnable
from .ops import dims
from .semantics import BITS

#: Takes the graph's inputs, in which a true is any byte but zero, and gives its outputs.
Program = Callable[[Algebra, Sequence[Values]], Sequence[Values]]


def prove(
    mirror: Mirror, program: Program, adjust: Adjust | None = None, fuses_first: bool = False
) -> None:
    """Raises Declined unless it is proved. That does not mean that the two differ.

    Of a graph that is never defined anything could be proved, so run both on one input first.
    """
    require_runnable(mirror)
    for fuses in (fuses_first, not fuses_first):
        if _have_equal_fingerprints(Algebra(RULES, fuses), mirror, program, adjust):
            return
    raise Declined("the proof could not match it to the TOSA graph")


def prove_at_once(mirror: Mirror, program: Program, adjust: Adjust | None) -> None:
    """One attempt that takes little memory, for a caller that has another way."""
    require_runnable(mirror)
    if not _have_equal_fingerprints(
        Algebra(RULES, fuses=True, is_frugal=True), mirror, program, adjust
    ):
        raise Declined("the proof could not match it to the TOSA graph")


def on_fingerprints(
    mirror: Mirror, inputs: Sequence[Values], adjust: Adjust | None = None
) -> list[Values]:
    try:
        tensors = interpret(
            mirror if adjust else by_heads(mirror), as_booleans(mirror, inputs), adjust
        )
        outputs = {node.name: values for node, values in tensors if node.name in mirror.returned}
    except OutOfRange as what:
        raise Declined(f"TOSA leaves the result undefined: {what}") from what
    return [outputs[value.name] for value in mirror.outputs]


# Products modulo the prime wrap in int64 by design.
@np.errstate(over="ignore", invalid="ignore")
def _have_equal_fingerprints(
    algebra: Algebra, mirror: Mirror, program: Program, adjust: Adjust | None
) -> bool:
    inputs = unknowns(algebra, mirror)
    wanted = on_fingerprints(mirror, inputs, adjust)
    algebra.is_first = False

    def fingerprints(outputs: Sequence[Values]) -> list[bytes]:
        pairs = zip(mirror.slots, outputs, strict=True)
        return [
            algebra.residues(x != 0 if n.dtype == "bool" else x).tobytes() for (*_, n), x in pairs
        ]

    return fingerprints(wanted) == fingerprints(program(algebra, inputs))


def unknowns(algebra: Algebra, mirror: Mirror) -> list[Values]:
    """Inputs that may hold any bytes."""
    limits = [np.iinfo(f"int{BITS[node.dtype or '']}") for node in mirror.user_inputs]
    return [
        algebra.unknown(dims(n), own.min, own.max) for n, own in zip(mirror.user_inputs, limits)
    ]


def as_booleans(mirror: Mirror, inputs: Sequence[Values]) -> list[Values]:
    """The inputs, with -1 for each true."""
    return [(x != 0) * -1 if n.dtype == "bool" else x for n, x in zip(mirror.user_inputs, inputs)]
