"""torchao's quantizers and observers."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torchao.quantization.pt2e import HistogramObserver, MinMaxObserver, utils
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from ..analysis.roundings import SMALLEST_SCALES
from .internals import attribute

__all__ = ["convert_pt2e", "prepare_pt2e"]

_FINEST_SCALE, _BIAS_LIMIT = 2.0**-24, 2.0**31


def rewritten(model: fx.GraphModule, quantizer: Any) -> fx.GraphModule:
    """What `prepare_pt2e` does to a model, in place, before it annotates it."""
    # The torchao of ExecuTorch 1.1 folds no norm into a linear layer.
    for fusion in ("_fuse_conv_bn_", "_fuse_linear_bn_"):
        getattr(utils, fusion, id)(model)
    return quantizer.transform_for_annotation(model)


def copy_of(quantizer: Any) -> Any:
    """It has forgotten the graphs that the quantizer has seen."""
    inner = getattr(quantizer, "quantizer", quantizer)
    parts = getattr(inner, "quantizers", ())
    forgotten: dict[int, Any] = {id(getattr(part, "reporter", None)): None for part in parts}
    if hasattr(inner, "_graph_annotations"):
        forgotten[id(inner._graph_annotations)] = {}
    return copy.deepcopy(quantizer, forgotten)


def only_annotating(quantizer: Any) -> Any:
    own = copy_of(quantizer)
    own.transform_for_annotation = lambda model: model
    return own


def allow_finer_scales(prepared: fx.GraphModule) -> None:
    """An observer that saw only zeros keeps its scale, since other scales are divided by it."""
    for observer in (module for module in prepared.modules() if hasattr(module, "min_val")):
        eps = getattr(observer, "eps", None)
        has_values = (observer.max_val.abs() + observer.min_val.abs()).all()
        if isinstance(eps, torch.Tensor) and float(eps) in SMALLEST_SCALES.values() and has_values:
            eps.fill_(_FINEST_SCALE)


def clip_nothing(prepared: fx.GraphModule) -> None:
    for observer in (m for m in prepared.modules() if isinstance(m, HistogramObserver)):
        observer.calculate_qparams = partial(MinMaxObserver.calculate_qparams, observer)


def make_room_for_biases(prepared: fx.GraphModule) -> None:
    """Where a bias would overflow, its weight gets a scale that leaves half of int32 for the sum."""
    for node in prepared.graph.find_nodes(op="call_module"):
        sources = list(getattr(prepared.get_submodule(node.target), "obs_or_fqs", []))
        if len(sources) != 2 or node.args[0].op != "get_attr":
            continue
        image, weight = sources
        (input_scale, _), (weight_scale, _) = image.calculate_qparams(), weight.calculate_qparams()
        least = attribute(prepared, node.args[0].target).abs() / (input_scale * _BIAS_LIMIT)
        least = least if weight_scale.numel() > 1 else least.max()
        weight.eps = torch.where(least > 0.999 * weight_scale, 2 * least, weight.eps)


def share_range(modules: Sequence[Any], target: str) -> None:
    """Give a buffer one scale, wherever these modules read or write it."""
    observers = [observer for module in modules for observer in _observers(module, target)]
    seen = [observer for observer in observers if observer.min_val <= observer.max_val]
    if len({observer.dtype for observer in seen}) == 1:
        low, high = min(o.min_val.clone() for o in seen), max(o.max_val.clone() for o in seen)
        for observer in observers:
            observer.calculate_qparams = partial(
                MinMaxObserver._calculate_qparams, seen[0], low, high
            )


def _observers(module: fx.GraphModule, target: str) -> list[Any]:
    """Those of a buffer as it is read, and of the values that are written to it."""
    reads = (n for n in module.graph.find_nodes(op="get_attr") if n.target == target)
    near = [user for node in reads for user in node.users]
    near += [user for node in near if node.op == "call_module" for user in node.users]
    # A write in place is observed only where its result is read.
    puts = [node for node in near if str(node.target).startswith("aten.index_")]
    near += [user for node in puts for user in node.users]
    writes = (node for node in near if node.target is torch.ops.aten.copy_.default)
    near += [node.args[1] for node in writes]
    found = (attribute(module, node.target) for node in near if node.op == "call_module")
    return [observer for observer in found if hasattr(observer, "min_val")]
