"""Asking Arm's quantizer and partitioner about single operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from ...analysis.state import constants
from ...compat import arm
from ...compat.patching import raised_by_toolchain, unhooked
from ...errors import Declined
from ...ir.mirror import Mirror, Node
from ...ir.operators import DATA_MOVEMENT
from ...rules.support import Trial
from ...tosa.windows import structure
from ...vela.oracle import Oracle
from ..fx.cutting import Excerpt
from ..fx.reader import mirror_of
from ..fx.rebuilding import rebuilt
from ..fx.seeded import seeded_inputs
from ..fx.values import GraphValues, constant_value
from . import lowering
from .quantizing import quantized

_REFUSED = Trial(1, None)


def _comes_from_a_table(graph: Mirror, node: Node) -> bool:
    """Arm's passes lose the type of a table's result, and then refuse an average pool of it."""
    while node.inputs and node.op in (*DATA_MOVEMENT, "quantize", "dequantize"):
        node = graph.operand(node)
    return node.op in arm.table_operators()


class ArmSupport(GraphValues):
    def __init__(self, compile_spec: Any, oracle: Oracle) -> None:
        self.compile_spec, self.oracle = compile_spec, oracle

    def alone(self, graph: Mirror, nodes: Sequence[Node], stores: bool = True) -> Mirror:
        """Arithmetic stands before and after them, since a move is quantized only beside some."""
        read = [source for node in nodes for source in graph.operands(node) if source not in nodes]
        read = sorted(dict.fromkeys(read), key=lambda source: source.name in constants(graph))
        values: dict[Node, Any] = {
            node: constant_value(graph, node.origin) if stores else None for node in read
        }
        inputs = {node: f"given_{node.name}" for node in read if values[node] is None}
        small = Excerpt(
            inputs, {n: (f"stored_{n.name}", values[n].detach().clone()) for n in read if n not in inputs}
        )  # fmt: skip

        def beside(old: Node, is_table: bool = True) -> fx.Node:
            target = torch.ops.aten.tanh.default if is_table else torch.ops.aten.abs.default
            new = small.graph.create_node("call_function", target, (small.copies[old.origin],), name="beside")  # fmt: skip
            new.meta["val"] = new.args[0].meta["val"] = old.origin.meta["val"]
            return new

        small.copies |= {n.origin: beside(n, _comes_from_a_table(graph, n)) for n in inputs if n.origin.meta["val"].is_floating_point()}  # fmt: skip
        body = [*nodes, *(graph.users(nodes[-1])[:1] if nodes[-1].shape is None else ())]
        small.add(body, kept_metadata="val")
        return mirror_of(small.module([beside(body[-1])]), "export")

    def trial(self, small: Mirror, priced: bool) -> Trial:
        key = "trial", structure(small), priced
        if key not in self.oracle.memory:
            try:
                self.oracle.memory[key] = self._lowered(small, priced)
            except Exception as error:
                if not (isinstance(error, Declined) or raised_by_toolchain(error)):
                    raise
                self.oracle.memory[key] = _REFUSED
        known: Trial = self.oracle.memory[key]
        return known

    def _lowered(self, small: Mirror, priced: bool) -> Trial:
        module = rebuilt(small) if small.edit else small.origin
        call = list(seeded_inputs(mirror_of(module), "normal").values())
        with unhooked():
            (program,) = quantized(
                {"forward": torch.export.export(module, tuple(call))},
                [("forward", call)],
                lambda: arm.int8_quantizer(self.compile_spec),
            ).values()
        return lowering.lowered(program, self.compile_spec, self.oracle if priced else None)
