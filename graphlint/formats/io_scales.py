"""The scales of a `.pte`'s integer inputs and outputs, each number in a method of its own.

The names are those of ExecuTorch's `QuantizeInputs` and `QuantizeOutputs`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..ir.grid import Grid
from ..ir.mirror import Mirror, Ref
from .pte_file import DTYPE_NUMBERS

_NAME = re.compile(r"(?:(.+)_)?(input|output)(\d+)_(scale|zp|quant_min|quant_max|dtype)")


class StoredNumber(NamedTuple):
    method: str
    node: str
    key: str
    value: Any


def as_methods(method: str, side: str, slot: int, grid: Grid) -> dict[str, float]:
    """`constant_methods` for one input or output."""
    stem = f"{method}_" * (method != "forward") + f"{side}{slot}"
    numbers = grid.scale, grid.zero_point, grid.lowest, grid.highest, DTYPE_NUMBERS[grid.dtype]
    keys = "scale", "zp", "quant_min", "quant_max", "dtype"
    return {f"{stem}_{key}": number for key, number in zip(keys, numbers)}


def stored_number(mirror: Mirror, methods: Sequence[Mirror]) -> StoredNumber | None:
    found = _NAME.fullmatch(mirror.name)
    if (
        not found
        or mirror.nodes
        or [type(value) for value in mirror.outputs] not in ([int], [float])
    ):
        return None
    for owner in (method for method in methods if method.name == (found[1] or "forward")):
        ends = [Ref(n.name) for n in owner.user_inputs] if found[2] == "input" else owner.outputs
        if int(found[3]) < len(ends) and isinstance(end := ends[int(found[3])], Ref):
            return StoredNumber(owner.name, end.name, found[4], mirror.outputs[0])
    return None


def with_scales(methods: list[Mirror]) -> list[Mirror]:
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for number in filter(None, (stored_number(mirror, methods) for mirror in methods)):
        found.setdefault(number[:2], {})[number.key] = number.value

    def marked(method: str, node: Any) -> Any:
        own = found.get((method, node.name), {})
        if not own.keys() >= {"scale", "zp", "quant_min", "quant_max"}:
            return node
        grid = Grid(own["scale"], own["zp"], own["quant_min"], own["quant_max"], node.dtype)
        return node.marked(grid=grid)

    return [m.with_nodes(lambda node: marked(m.name, node)) if found else m for m in methods]  # noqa: B023
