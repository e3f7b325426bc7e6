"""The float tensors that a quantized program's weights were made from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

_GLANCE = 64


def original_of(
    rounded: torch.Tensor, step: torch.Tensor, floats: Iterable[torch.Tensor]
) -> torch.Tensor | None:
    """Names are lost in conversion, so a weight is known by its values. `step` is by channel."""
    alike = [tensor for tensor in floats if tensor.shape == rounded.shape and tensor.numel()]
    steps = step.expand_as(rounded)
    close = [tensor for tensor in alike if _is_near(tensor, rounded, steps)]
    if close or rounded.dim() < 2:
        return max(close, key=lambda tensor: tensor.abs().max().item(), default=None)
    return next(
        (folded for t in alike if _is_near(folded := _folded(t, rounded), rounded, steps)), None
    )


def _folded(weight: torch.Tensor, rounded: torch.Tensor) -> torch.Tensor:
    """A batch norm that was folded in has scaled each output channel."""
    axes: Sequence[int] = range(1, weight.dim())
    gain = (weight * rounded).sum(list(axes), True) / weight.square().sum(list(axes), True)
    return weight * gain.nan_to_num(0, 0, 0)


def _is_near(tensor: torch.Tensor, rounded: torch.Tensor, steps: torch.Tensor) -> bool:
    return all(
        bool(
            (
                (tensor.flatten()[part] - rounded.flatten()[part]).abs() <= steps.flatten()[part]
            ).all()
        )
        for part in (slice(_GLANCE), slice(None))
    )
