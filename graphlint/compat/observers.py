"""Where a prepared module's observers stand, how they round, and setting their ranges."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from torch import fx
from torchao.quantization.pt2e import MinMaxObserver

_INTEGERS = torch.int8, torch.uint8, torch.int16, torch.qint8, torch.quint8


@dataclass
class Placement:
    #: By the names of a tensor and its reader. There are two observers where two types meet.
    on_edge: dict[tuple[str, str], list[Any]] = field(default_factory=dict)
    #: By the name of the node whose result it observes first.
    of_result: dict[str, Any] = field(default_factory=dict)


def placement(prepared: fx.GraphModule) -> Placement:
    """Of the observers that round to a narrow integer type, on scales that calibration fixes."""
    placed, chains = Placement(), dict[fx.Node, tuple[str, list[Any]]]()
    for node in prepared.graph.nodes:
        observer = prepared.get_submodule(node.target) if node.op == "call_module" else None
        if hasattr(observer, "calculate_qparams"):
            source, before = chains.get(node.args[0], (node.args[0].name, []))
            is_static = observer.dtype in _INTEGERS and not getattr(observer, "is_dynamic", False)  # type: ignore[union-attr]
            chains[node] = source, [*before, *[observer] * is_static]
            if is_static:
                placed.of_result.setdefault(source, observer)
            continue
        read = (chains[operand] for operand in node.all_input_nodes if operand in chains)
        placed.on_edge |= {(source, node.name): chain for source, chain in read if chain}
    return placed


def has_range(observer: Any) -> bool:
    return hasattr(observer, "min_val") and not hasattr(observer, "ch_axis")


def levels(observer: Any) -> int:
    return int(observer.quant_max - observer.quant_min)


def is_symmetric(observer: Any) -> bool:
    return observer.qscheme in (torch.per_tensor_symmetric, torch.per_channel_symmetric)


def set_range(observer: Any, low: float, high: float) -> None:
    observer.min_val, observer.max_val = torch.tensor(float(low)), torch.tensor(float(high))
    observer.calculate_qparams = partial(MinMaxObserver.calculate_qparams, observer)


def remember_scales(prepared: fx.GraphModule) -> None:
    """A histogram observer searches anew whenever it is asked."""
    for observer in (module for module in prepared.modules() if hasattr(module, "min_val")):
        observer.calculate_qparams = cache(observer.calculate_qparams)


def rounding(observer: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    """What quantizing and dequantizing will do to a tensor."""
    scale, zero = (value.float() for value in observer.calculate_qparams())
    low, high = observer.quant_min - zero, observer.quant_max - zero
    if scale.numel() == 1:
        step, least, most = float(scale), float(low), float(high)
        return lambda x: (x / step).round_().clamp_(least, most).mul_(step)

    def by_channel(x: torch.Tensor) -> torch.Tensor:
        integers = (x.movedim(observer.ch_axis, -1) / scale).round_().clamp_(low, high)
        return (integers * scale).movedim(-1, observer.ch_axis).to(x.dtype)

    return by_channel


def steps_of(observer: Any) -> torch.Tensor | None:
    """The scales of a weight, if it is symmetric and has one, or one for each output channel."""
    is_plain = is_symmetric(observer) and not getattr(observer, "ch_axis", 0)
    scale, zero = observer.calculate_qparams()
    return scale.float() if is_plain and not zero.any() else None
