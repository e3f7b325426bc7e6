"""Keeping each bias inside int32, whose scale is the input's times the weight's."""

from __future__ import annotations

import torch
from torch import fx

from .internals import attribute

_LIMIT = 2.0**31


def make_room(prepared: fx.GraphModule) -> None:
    """Where a bias would overflow, its weight gets a scale that leaves half of int32 for the sum."""
    for node in prepared.graph.find_nodes(op="call_module"):
        sources = list(getattr(prepared.get_submodule(node.target), "obs_or_fqs", []))
        if len(sources) != 2 or node.args[0].op != "get_attr":
            continue
        image, weight = sources
        (input_scale, _), (weight_scale, _) = image.calculate_qparams(), weight.calculate_qparams()
        least = attribute(prepared, node.args[0].target).abs() / (input_scale * _LIMIT)
        least = least if weight_scale.numel() > 1 else least.max()
        weight.eps = torch.where(least > 0.999 * weight_scale, 2 * least, weight.eps)
