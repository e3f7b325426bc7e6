"""How many of a method's operators are proved, and the names of the others."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePath

from ...findings import Proved
from ...ir.mirror import Mirror, Node
from ...ir.operators import DATA_MOVEMENT
from ...vela.streams import Verdict
from .lowering import operators_of
from .regions import CASTS


def on_npu(source: Mirror, unproved: Mapping[Node, str], stream: Verdict) -> Proved:
    count = len({*operators_of(source), *unproved})
    # The moves beside an operator that is not proved go without saying.
    named = [node for node in unproved if node.op not in DATA_MOVEMENT] or list(unproved)
    tested = [f"{_place(node)} ({unproved[node]})" for node in named]
    if len(named) > 1 and len(unproved) == count and len({*unproved.values()}) == 1:
        tested = [f"a whole delegate ({unproved[named[0]]})"]
    if not stream.is_proved:
        return Proved(0, count, (f"a command stream ({stream.unproved})", *tested))
    return Proved(count - len(unproved), count, tuple(tested))


def elsewhere(source: Mirror, backend_id: str) -> Proved:
    return Proved(0, len(operators_of(source)), (f"what {backend_id} runs",))


def on_cpu(edge: Mirror) -> Proved:
    """The conversions of inputs and outputs go without saying."""
    used = (n for graph in edge.walk() for n in operators_of(graph) if n.dtype or graph.users(n))
    kinds = dict.fromkeys(node.op for node in used if node.op not in ("delegate", *CASTS))
    return Proved(0, 0, (f"{', '.join(kinds)} on the CPU",) * bool(kinds))


def _place(node: Node) -> str:
    if not node.source or not node.source.file:
        return node.op
    return f"{node.op} at {PurePath(node.source.file).name}:{node.source.line}"
