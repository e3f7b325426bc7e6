"""What the cost fixes did to the operators of one source line, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ..ir.mirror import Mirror, Node

#: These cost nothing, or come with every convolution.
_UNSPOKEN = "const", "reshape", "input"
_SHOWN = 5


def changes(nodes: Sequence[Node], old: Mirror, new: Mirror) -> str | None:
    lines = {node.source for node in nodes if node.source}
    before, after = (
        Counter(n.op.upper() for n in side.nodes if n.source in lines and n.op not in _UNSPOKEN)
        for side in (old, new)
    )
    sides = ("fewer", before - after), ("more", after - before)
    words = [f"{n} {word} {op}" for word, counts in sides for op, n in counts.most_common(_SHOWN)]
    return f"with all fixes, this line has {', '.join(words)}" if words else None
