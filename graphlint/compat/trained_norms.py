"""The `eps` of a batch norm that training folds into a convolution. torchao takes it to be 1e-5."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

from .internals import attribute

_ASSUMED_EPS = 1e-5
_VARIANCE, _EPS = 4, 7


def set_argument(node: fx.Node, position: int, value: float) -> None:
    """A norm's `eps` stands a second time, where the convolution's weights are scaled."""
    for scaling in _scalings(node) if position == _EPS else ():
        scaling.update_arg(1, value)
    node.update_arg(position, value)


def move_eps_into_variance(module: Any) -> None:
    """Conversion folds with the default `eps`, which is right for a variance that holds the rest."""
    for node in module.graph.nodes:
        if _scalings(node) and (rest := node.args[_EPS] - _ASSUMED_EPS):
            target = node.args[_VARIANCE].target
            owner, _, name = target.rpartition(".")
            # A new tensor, since the user's float model may share the old one.
            setattr(module.get_submodule(owner), name, attribute(module, target) + rest)
            set_argument(node, _EPS, _ASSUMED_EPS)
    module.recompile()


def _scalings(node: fx.Node) -> list[fx.Node]:
    variance = node.args[_VARIANCE] if node.target is torch.ops.aten.batch_norm.default else None
    users = variance.users if isinstance(variance, fx.Node) else ()
    adds = (user for user in users if user.target is torch.ops.aten.add.Tensor)
    return [add for add in adds if add.args[1] == node.args[_EPS]]
