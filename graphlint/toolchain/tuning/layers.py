"""The convolutions and linear layers of a float graph whose parameters can be changed alone."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch import fx, nn

from ...analysis import once
from ...analysis.state import constants
from ...compat.internals import attribute, set_attribute
from ...ir.mirror import Mirror, Node
from ..fx.reader import mirror_of

_LAYERS = "linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"


@once
def read_once(graph: Mirror) -> set[str]:
    """The stored float tensors that never change, and that one operator reads."""
    stored = [node for node in graph.nodes if node.op == "input" and node.name in constants(graph)]
    nodes_of = Counter(node.origin.target for node in stored)
    return {
        node.name
        for node in stored
        if node.is_float and nodes_of[node.origin.target] == len(node.origin.users) == 1
    }


@once
def layers(graph: Mirror) -> list[Node]:
    return [
        node
        for node in graph.nodes
        if node.op in _LAYERS
        and node.inputs[0] not in constants(graph)
        and read_once(graph).issuperset(node.inputs[1:])
        and len(graph[node.inputs[1]].shape or ()) > 1
    ]


def channel_axis(graph: Mirror, layer: Node) -> int:
    """Of its input and of its result, counted from the end."""
    return 1 - len(graph[layer.inputs[1]].shape or ())


def stored(graph: Mirror, name: str) -> torch.Tensor:
    return attribute(graph.origin, graph[name].origin.target).detach()


def store(module: fx.GraphModule, target: Any, tensor: torch.Tensor) -> None:
    """The old tensor stays as it is, since other copies of the model share it."""
    old = attribute(module, target)
    new = tensor.to(old.dtype).reshape(old.shape).contiguous()
    is_parameter = isinstance(old, nn.Parameter)
    set_attribute(module, target, nn.Parameter(new, old.requires_grad) if is_parameter else new)


def add_biases(module: fx.GraphModule) -> None:
    """Zeros, to be corrected. An integer layer adds a bias whether it has one or not."""
    graph = mirror_of(module, "export")
    for layer in (layer for layer in layers(graph) if len(layer.inputs) == 2):
        result, node = layer.origin.meta["val"], layer.origin
        channels = result.shape[channel_axis(graph, layer)]
        zeros = torch.zeros(channels, dtype=result.dtype)
        module.register_parameter(name := f"{layer.name}_bias", nn.Parameter(zeros, False))
        with module.graph.inserting_before(node):
            bias = module.graph.get_attr(name)
        bias.meta["val"] = result.new_empty(channels)
        node.args = *node.args[:2], bias, *node.args[3:]
    module.recompile()
