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
from ..fx.execution import seeded_inputs
from ..fx.reader import mirror_of
from ..fx.rebuilding import rebuilt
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
        small, root, made = fx.Graph(), torch.nn.Module(), {}
        read = [source for node in nodes for source in graph.operands(node) if source not in nodes]
        for source in sorted(
            dict.fromkeys(read), key=lambda source: source.name in constants(graph)
        ):
            if stores and (value := constant_value(graph, source.origin)) is not None:
                root.register_buffer(f"stored_{source.name}", value.detach().clone())
                made[source.origin] = small.get_attr(f"stored_{source.name}")
            else:
                made[source.origin] = small.placeholder(f"given_{source.name}")
            made[source.origin].meta["val"] = source.origin.meta.get("val")

        def beside(value: fx.Node, is_table: bool = True) -> fx.Node:
            target = torch.ops.aten.tanh.default if is_table else torch.ops.aten.abs.default
            result = small.create_node("call_function", target, (value,), name="beside")
            result.meta["val"] = value.meta["val"]
            return result

        made |= {
            old: beside(new, _comes_from_a_table(graph, graph[old.name]))
            for old, new in made.items()
            if new.op == "placeholder" and new.meta["val"].is_floating_point()
        }
        last = nodes[-1]
        for node in (*nodes, *(graph.users(last)[:1] if last.shape is None else ())):
            made[node.origin] = newest = small.node_copy(node.origin, made.__getitem__)
            newest.meta = {"val": node.origin.meta["val"]}
        small.output((beside(newest),))
        return mirror_of(fx.GraphModule(root, small), "export")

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
