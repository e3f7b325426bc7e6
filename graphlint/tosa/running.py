"""A TOSA graph's tensors for one set of inputs. The reference model runs what our interpreter cannot."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..errors import Declined
from ..formats.tosa_writer import is_writable
from ..ir.mirror import Mirror, Node
from ..ir.shelf import Shelf
from ..native.worker import Worker
from . import interpreter, reference
from .ops import Array
from .windows import returning


def tensors(
    mirror: Mirror, inputs: Sequence[Array], names: Sequence[str], worker: Worker
) -> dict[str, Array] | None:
    """The inputs, the outputs and these. Large ones come on a shelf.

    None where TOSA leaves the result undefined.
    """
    given = dict(zip((node.name for node in mirror.user_inputs), inputs))
    wanted = [*(value.name for value in mirror.outputs), *names]
    if wanted := [name for name in dict.fromkeys(wanted) if name not in given]:
        graph = returning(mirror, wanted) if is_writable(mirror) else mirror
        results = (
            interpreter.run(graph, inputs, Shelf())
            if is_runnable(graph)
            else reference.outputs(graph, worker, inputs, Shelf())
        )
        if results is None:
            return None
        given |= zip((value.name for value in graph.outputs), results)
    return given


def is_runnable(mirror: Mirror) -> bool:
    try:
        interpreter.require_runnable(mirror)
    except Declined:
        return False
    return True


def interpreted(
    mirror: Mirror, inputs: Sequence[Array], names: Sequence[str]
) -> list[Array] | None:
    """These tensors as our interpreter holds them. None where TOSA leaves the result undefined."""
    kept = dict.fromkeys(names, np.zeros(0))

    def keep(node: Node, values: Array) -> Array:
        if node.name in kept:
            kept[node.name] = np.asarray(values)
        return values

    return None if interpreter.run(mirror, inputs, adjust=keep) is None else list(kept.values())
