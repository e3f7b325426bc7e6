"""Where a delegate's memory is fullest."""

from __future__ import annotations

from ..ir.mirror import Mirror, Node
from ..tosa.windows import is_wide
from ..vela.price import Price

_SHOWN = 3


def at_the_peak(mirror: Mirror, price: Price) -> list[Node]:
    known = [(used, name) for name, used in price.timeline if name in mirror.by_name]
    peak = max((used for used, _ in known), default=0)
    return [mirror[name] for name in dict.fromkeys(n for used, n in known if used == peak)]


def describe_peak(mirror: Mirror, price: Price) -> str:
    """The layers at the peak, and the largest tensors that are alive there."""
    if not (nodes := at_the_peak(mirror, price)):
        return "Vela names no layer"
    at = mirror.position[nodes[0].name]
    alive = [
        node
        for node in mirror.nodes[:at]
        if node.op != "const" and any(mirror.position[u.name] >= at for u in mirror.users(node))
    ]
    # An accumulator that is rescaled at once is never stored.
    readers = mirror.users(nodes[0])
    is_fused = is_wide(nodes[0]) and [reader.op for reader in readers] == ["rescale"]
    alive = [*alive, readers[0] if is_fused else nodes[0]]
    tensors = sorted(alive, key=lambda node: -int(node.bytes or 0))[:_SHOWN]
    layers = list(dict.fromkeys(map(layer_name, nodes)))[:_SHOWN]
    return f"{', '.join(layers)}, with {', '.join(tensor.type for tensor in tensors)}"


def layer_name(node: Node) -> str:
    return f"{node.source.module} ({node.op})" if node.source and node.source.module else node.op
