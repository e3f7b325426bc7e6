"""Evaluating parts of an fx graph, for rules that work on its mirror."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch import fx

from ...analysis.state import constants
from ...errors import Declined
from ...ir.mirror import Mirror, Node
from .execution import stored_values


def constant_value(graph: Mirror, node: fx.Node | None) -> Any:
    """None unless the node depends on constants alone."""

    @cache
    def value(node: fx.Node) -> Any:
        if node.op in ("placeholder", "get_attr"):
            return graph.analysis(stored_values).get(node.name)
        args, kwargs = fx.map_arg((node.args, node.kwargs), value)
        return node.target(*args, **kwargs)

    return value(node) if node is not None and node.name in constants(graph) else None


class GraphValues:
    def constant(self, graph: Mirror, node: Node) -> Any:
        value = constant_value(graph, node.origin)
        if value is None:
            raise Declined(f"{node.name} is not a constant")
        return value.detach().numpy()

    def apply(self, graph: Mirror, node: Node, values: Any) -> Any:
        rest = node.origin.args[1:]
        if any(name not in constants(graph) for name in node.inputs[1:]):
            raise Declined("its other operands are not constants")
        args, kwargs = fx.map_arg((rest, node.origin.kwargs), lambda n: constant_value(graph, n))
        return node.origin.target(torch.tensor(values), *args, **kwargs).numpy()
