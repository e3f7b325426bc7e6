"""The `eps` of a batch norm that training folds into a convolution. torchao takes it to be 1e-5."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from .internals import attribute, set_attribute

_ASSUMED_EPS = 1e-5
_VARIANCE, _EPS = 4, 7


def set_argument(node: fx.Node, position: int, value: float) -> None:
    """A norm's `eps` stands a second time, where the convolution's weights are scaled."""
    for scaling in _scalings(node) if position == _EPS else ():
        scaling.update_arg(1, value)
    node.update_arg(position, value)


def with_own_eps(module: Any, convert: Callable[[], Any]) -> Any:
    """Conversion folds with the default `eps`, which is right for a variance that holds the rest."""
    moved = {}
    for node in module.graph.nodes:
        if _scalings(node) and (rest := node.args[_EPS] - _ASSUMED_EPS):
            variance = attribute(module, target := node.args[_VARIANCE].target)
            moved[target] = variance, node.args[_EPS]
            # A new tensor, since the user's float model may share the old one.
            set_attribute(module, target, variance + rest)
            set_argument(node, _EPS, _ASSUMED_EPS)
    module.recompile()
    converted = convert()
    # A norm that was not folded may still use each batch's variance.
    for node in filter(_scalings, converted.graph.nodes):
        if (target := node.args[_VARIANCE].target) in moved:
            set_attribute(converted, target, moved[target][0])
            set_argument(node, _EPS, moved[target][1])
    converted.recompile()
    return converted


def _scalings(node: fx.Node) -> list[fx.Node]:
    variance = node.args[_VARIANCE] if node.target is torch.ops.aten.batch_norm.default else None
    users = variance.users if isinstance(variance, fx.Node) else ()
    adds = (user for user in users if user.target is torch.ops.aten.add.Tensor)
    return [add for add in adds if add.args[1] == node.args[_EPS]]
