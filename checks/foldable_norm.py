"""A LayerNorm's weight and bias run as operators of their own, though only linear layers read it.

Each is a pass over the whole tensor, and one more rounding.

The unsafe fix folds both into those layers' weights. The float model computes the same, and the
quantized one rounds elsewhere, so it is made only where quantization runs under graphlint and
`accuracy-loss` measures the result. In your source, that is `elementwise_affine=False`, with
`weight * norm.weight` and `bias + weight @ norm.bias` in the linear layer.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import constants
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event
from graphlint.rules.support import Support


@rule("foldable-norm", ("export",), events=[Event.QUANTIZING])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if context.event is not Event.QUANTIZING or not context.ask(Support):
        return
    for node in graph.nodes:
        if node.op != "layer_norm" or len(node.inputs) == 1 or node.name in graph.returned:
            continue
        readers = graph.users(node)
        if len(node.args["normalized_shape"]) != 1 or not readers:
            continue
        if all(r.op == "linear" for r in readers) and all(
            _is_fixed(graph, n) for n in (node, *readers)
        ):
            yield Fault(
                "a LayerNorm's weight and bias cost two separate NPU operations", [node],
                fix="fold them into the linear layers that read it", unsafe=True, only_if_fixed=True,
            )  # fmt: skip


def _is_fixed(graph: Mirror, node: Node) -> bool:
    return all(name in constants(graph) for name in node.inputs[1:])
