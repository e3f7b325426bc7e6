"""What a cost fix did to the operators of one source line, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from ..ir.mirror import Mirror, Node

#: These cost nothing, or come with every convolution.
_UNSPOKEN = "const", "reshape", "input"
_SHOWN = 4


def changes(nodes: Sequence[Node], old: Mirror, new: Mirror) -> str | None:
    lines = {node.source for node in nodes if node.source}

    def only_in(mine: Mirror, theirs: Mirror) -> list[Node]:
        here = (n for n in mine.nodes if n.source in lines and n.op not in _UNSPOKEN)
        return [n for n in here if n.name not in theirs.by_name or theirs[n.name].shape != n.shape]

    gone, born = only_in(old, new), only_in(new, old)
    if not gone:
        return f"added {_listed(born)}" if born else None
    if _listed(gone) == _listed(born):
        return f"gave {_listed(gone)} other shapes or parameters"
    return f"replaced {_listed(gone)} with {_listed(born)}" if born else f"removed {_listed(gone)}"


def _listed(nodes: Iterable[Node]) -> str:
    kinds: dict[str, list[Node]] = {}
    for node in nodes:
        kinds.setdefault(node.op, []).append(node)
    common = Counter({op: len(group) for op, group in kinds.items()}).most_common()
    words = [f"{n} {op}" if n > 1 else _one(kinds[op][0]) for op, n in common[:_SHOWN]]
    rest = sum(n for _, n in common[_SHOWN:])
    return ", ".join(words) + f" and {rest} more" * bool(rest)


def _one(node: Node) -> str:
    shape = getattr(node.args.get("weight"), "shape", None)
    if node.op == "conv2d" and shape:
        return f"a {shape[1]}x{shape[2]} conv2d from {shape[3]} to {shape[0]} channels"
    return f"{node.op} to {node.type}"
