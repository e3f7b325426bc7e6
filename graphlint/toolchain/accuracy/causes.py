"""Why a rounding is coarse. A cause is named only if the values show that it costs precision."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from ...analysis.roundings import is_at_minimum
from ...ir.grid import Grid

FEW_LEVELS = {"int8": 64, "int16": 256}
#: A cause must make the step this many times coarser than it would be without.
_COARSER, _OUTLYING = 8, 12


def of_activation(grid: Grid, tensors: Sequence[torch.Tensor], is_masked: bool) -> str:
    """`tensors` are the values of each tensor that is rounded to the grid."""
    values, step = torch.cat(list(tensors)), f"a quantization step of {grid.scale:.3g}"
    peaks = [peak for tensor in tensors if (peak := float(tensor.abs().max()))] or [0.0]
    # A zero is exact, so it says nothing of the step that the other values need.
    sizes = values[values != 0].abs()
    peak, typical = max(peaks), float(sizes.median()) if len(sizes) else 0.0
    if is_masked:
        return f"a mask of about {grid.low:.3g} widens the range, which gives {step}"
    if is_at_minimum(grid) and 2 * peak / grid.scale < FEW_LEVELS[grid.dtype]:
        return f"the observer's smallest scale, {grid.scale:.3g}, is coarse for values up to {peak:.3g}"
    if float((values - values.clamp(grid.low, grid.high)).square().mean()) > grid.scale**2 / 12:
        return (
            f"clipping: values reach {peak:.3g}, and the range is {grid.low:.3g} to {grid.high:.3g}"
        )
    if peak > _COARSER * min(peaks):
        return f"a scale shared with a tensor that reaches {peak:.3g}: values up to {min(peaks):.3g} get {step}"
    if (reach := max(grid.high, -grid.low)) > _COARSER * peak:
        return f"other calls widen the range to {reach:.3g}: values up to {peak:.3g} get {step}"
    if peak > _OUTLYING * typical:
        return f"outliers up to {peak:.3g} widen the range to {step}, while half the nonzero values are below {typical:.3g}"
    return f"rounding to {step}, which later layers magnify"


def of_weight(grid: Grid | None, weight: torch.Tensor) -> str:
    """`grid` is None where each channel has its own scale."""
    rows = weight.abs().reshape(len(weight) if weight.dim() > 1 else 1, -1).float()
    peaks = rows.amax(1)
    if grid and is_at_minimum(grid) and 2 * peaks.max() / grid.scale < FEW_LEVELS[grid.dtype]:
        return f"the observer's smallest scale, {grid.scale:.3g}"
    if grid and peaks.max() > _COARSER / 2 * peaks[peaks > 0].median():
        return f"one scale for all channels: the largest reaches {peaks.max():.3g}, and half stay below {peaks[peaks > 0].median():.3g}"
    ratios = (peaks.max() if grid else peaks) / rows.where(rows > 0, torch.nan).nanmedian(1).values
    if (ratio := float(ratios.nanmedian())) > _OUTLYING:
        return f"outliers among the weights, {ratio:.0f} times the usual one"
    return "their rounding, which later layers magnify"
