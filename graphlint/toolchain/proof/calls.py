"""torch's own operators on fingerprints, so that no argument of a call can be overlooked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import fx

from ...compat.internals import aten_operator, tree_map_only
from ...errors import Declined, first_line
from ...integers.fingerprints import Bounds, Fingerprints, fields
from ...integers.kinds import CONSTANT
from ...integers.primitives import Array, Values
from ...ir.mirror import Node
from ..fx.execution import as_array
from ..fx.reader import named_arguments


def no_proof(node: Node) -> Declined:
    return Declined(f"graphlint has no proof for this {node.op}")


def called(node: Node, operands: Mapping[str, Array], **changed: Any) -> Any:
    """The node's result for these operands by their names, and with some arguments changed."""
    kept = {key: v for key, v in named_arguments(node.origin).items() if key not in changed}
    named = dict(fx.map_arg(kept, lambda source: operands[source.name])) | changed
    named = tree_map_only(np.ndarray, lambda a: torch.from_numpy(np.require(a, None, "W")), named)
    target = node.origin.target
    try:
        # An edge operator takes no argument that is called `self`.
        return tree_map_only(torch.Tensor, as_array, aten_operator(target)(**named))
    except (RuntimeError, IndexError) as error:
        raise Declined(f"torch cannot run it here: {first_line(error)}") from error


def moved(move: Callable[[list[Array]], Array], parts: list[Values]) -> Values:
    """For a `move` that only picks elements of its parts. float64 holds a core exactly."""
    cores, kinds = zip(*map(fields, parts))
    core = move([core.astype(float) for core in cores]).astype(np.int64)
    symbolic = next((part for part in parts if isinstance(part, Fingerprints)), None)
    if symbolic is None:
        return core
    if all(kind.size == 1 and kind.item() == kinds[0].flat[0] != CONSTANT for kind in kinds):
        return symbolic.algebra.tensor(core, kinds[0].item())
    whole = [np.broadcast_to(kind, core.shape).astype(float) for core, kind in zip(cores, kinds)]
    return symbolic.algebra.tensor(core, move(whole))


def summed(apply: Callable[[Array], Array], x: Values, reach: int, spare: int = 0) -> Values:
    """For a linear map whose weights are whole numbers, and add up to no more than `reach` in size.

    It may lose `spare` bits of a float64.
    """

    def on_integers(digits: Array) -> Array:
        result: Array = apply(digits.astype(float)).round().astype(np.int64)
        return result

    if not isinstance(x, Fingerprints):
        return on_integers(x)
    algebra, room = x.algebra, 53 - spare - reach.bit_length()
    if room < 8:
        raise Declined("its sums are too long for float64")
    most = reach * max(map(abs, algebra.bounds(x)[:2]))
    core = algebra.field.linear(on_integers, algebra.residues(x), room)
    return algebra.wide(core, Bounds(-most, most))
