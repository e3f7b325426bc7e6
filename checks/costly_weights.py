"""A model spends its time fetching weights that would compress better with one scale.

A `Linear` on a single row uses each weight once, so that flash sets its speed. A scale for each channel
spreads every row over all of int8, and leaves Vela little to compress.

The unsafe fix gives such layers one scale. It is made where quantization runs under graphlint, and
kept only if the outputs lose at most 1 dB against the float model, or stay above `min-sqnr` (20 dB
by default). In your source, that is `is_per_channel=False` for these layers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from graphlint.analysis.quantization import grid_of
from graphlint.analysis.state import constants
from graphlint.ir.sizes import static
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules import Event
from graphlint.rules.accuracy import Requantizer
from graphlint.rules.support import Support

#: With more uses of each weight than this, the arithmetic takes longer than the fetch.
_FEW_USES = 8
_MIN_WEIGHTS = 2**14
_MIN_SAVED_BITS = 0.25


@rule("costly-weights", ("export",), events=[Event.QUANTIZED])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    support = context.ask(Support)
    if not (context.ask(Requantizer) and support and context.settings.unsafe_fixes):
        return
    import numpy as np

    layers = {node: _size(graph, node) for node in graph.nodes if _has_weights(graph, node)}
    weights = sum(count for count, _ in layers.values())
    if weights < _MIN_WEIGHTS or sum(n * uses for n, uses in layers.values()) > _FEW_USES * weights:
        return
    for node in layers:
        weight = graph[node.args["weight"].name]
        if node.op != "linear" or grid_of(weight) or not grid_of(graph.operand(node)):
            continue
        scales = support.constant(graph, graph[weight.inputs[1]])
        # A bit less for each halving of a row's levels, down to none.
        if (saved := float(np.log2(scales.max() / scales).clip(max=8).mean())) >= _MIN_SAVED_BITS:
            yield Fault(
                f"per-channel scales make this linear layer's weights compress worse, by about {saved:.1f} bits each", [node],
                notes={"by hand": "quantize this layer with `is_per_channel=False`"},
                fix="quantize its weights per tensor", unsafe=True, only_if_fixed=True,
            )  # fmt: skip


def _has_weights(graph: Mirror, node: Node) -> bool:
    name = getattr(node.args.get("weight"), "name", None)
    is_layer = node.op == "linear" or node.op.startswith("conv")
    return is_layer and name in constants(graph) and graph[name].op == "dequantize"


def _size(graph: Mirror, node: Node) -> tuple[int, float]:
    """How many weights a layer has, and how often it uses each."""
    shape, results = static(graph[node.args["weight"].name].shape), static(node.shape)
    return (math.prod(shape), math.prod(results) / shape[0]) if shape and results else (1, math.inf)
