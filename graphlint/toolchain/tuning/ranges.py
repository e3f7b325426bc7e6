"""Each activation's range, chosen for the least error in the model's outputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ...analysis.islands import fuses
from ...compat import observers
from ...ir.mirror import Mirror, Node
from ...ir.operators import ELEMENTWISE
from .gradients import visit_gradients
from .running import Edge, Episode

Bounds = tuple[float, float]

_BINS = 1024
#: The shares of each end of a range that are tried.
_SHARES = torch.logspace(0, -8, 65, base=2, dtype=torch.float64)
#: With more levels than this, there is room for larger values than calibration saw.
_MANY_LEVELS, _HEADROOM = 2**12, 2.0
#: A table spreads its points over the whole range.
_TABLE_HEADROOM = 1.1
#: It is given up only where rounding alone would cost the outputs this share of their power.
_SLIGHT = 1e-5


@dataclass
class Histogram:
    """An operand's values in bins, weighted by their gradients in each episode and by their squares."""

    bounds: Bounds
    gradients: torch.Tensor
    squares: torch.Tensor

    def add(self, episode: int, values: torch.Tensor, gradient: torch.Tensor) -> None:
        (low, high), values, gradient = self.bounds, values.flatten(), gradient.flatten()
        bins = (values - low).mul_(_BINS / (high - low)).nan_to_num_().clamp_(0, _BINS - 1).int()
        # A zero is exact in every range.
        gradient = gradient * (values != 0)
        self.gradients[episode] += torch.bincount(bins, gradient, _BINS)
        self.squares += torch.bincount(bins, gradient.square(), _BINS)

    @property
    def centres(self) -> torch.Tensor:
        low, high = self.bounds
        return low + (torch.arange(_BINS).double() + 0.5) * (high - low) / _BINS


def histograms_of(
    graph: Mirror, episodes: Sequence[Episode], edges: Collection[Edge],
    bounds: Mapping[str, Bounds],
) -> dict[Edge, Histogram]:  # fmt: skip
    found = {
        edge: Histogram(ends, torch.zeros(len(episodes), _BINS).double(), torch.zeros(_BINS).double())
        for edge in edges
        if (ends := bounds.get(edge[0])) and ends[0] < ends[1]
    }  # fmt: skip
    visit_gradients(graph, episodes, found, lambda at, edge, *seen: found[edge].add(at, *seen))
    return found


class _Need(NamedTuple):
    """What one reader needs of a range. An end beyond which its result is flat must stay."""

    low: float
    high: float
    keeps_low: bool = False
    keeps_high: bool = False


def choose_ranges(
    graph: Mirror, placed: observers.Placement, edges: Collection[Edge],
    bounds: Mapping[str, Bounds], histograms: Mapping[Edge, Histogram],
) -> None:  # fmt: skip
    """Set every observer that has a range. `edges` are those on which a tensor is not just moved."""
    readers: dict[Any, list[Edge]] = {}
    for edge in (edge for edge in edges if edge[0] in bounds):
        for observer in filter(observers.has_range, placed.on_edge[edge]):
            readers.setdefault(observer, []).append(edge)
    for observer, own in readers.items():
        needs = [_need(graph, placed, edge, bounds[edge[0]]) for edge in own]
        low, high = min(0, *(n.low for n in needs)), max(0, *(n.high for n in needs))
        kept_low = min([0, *(n.low for n in needs if n.keeps_low)])
        kept_high = max([0, *(n.high for n in needs if n.keeps_high)])
        if observers.levels(observer) > _MANY_LEVELS:
            is_table = any(_is_a_table(graph.by_name.get(reader)) for _, reader in own)
            low, high = (
                end if end == kept else end * (_TABLE_HEADROOM if is_table else _HEADROOM)
                for end, kept in ((low, kept_low), (high, kept_high))
            )
        if seen := [histograms[edge] for edge in own if edge in histograms]:
            # What has no histogram, such as a constant, is not clipped.
            fixed = [need for edge, need in zip(own, needs) if edge not in histograms]
            kept_low = min([kept_low, *(need.low for need in fixed)])
            kept_high = max([kept_high, *(need.high for need in fixed)])
            lows, highs = (_SHARES * low).clamp(max=kept_low), (_SHARES * high).clamp(min=kept_high)
            low, high = _least_error(observer, lows, highs, seen)
        observers.set_range(observer, low, high)


def _need(graph: Mirror, placed: observers.Placement, edge: Edge, bounds: Bounds) -> _Need:
    reader, result = graph.by_name.get(edge[1]), placed.of_result.get(edge[1])
    if not reader or not result or not _is_activation(reader):
        return _Need(*bounds)
    x = torch.linspace(*bounds, 4 * _BINS)
    y = reader.origin.target(x.clone(), *reader.origin.args[1:], **reader.origin.kwargs)
    if not y.is_floating_point() or not y.isfinite().all():
        return _Need(*bounds)
    # Within a quarter of a step of its result, it is flat.
    slack = (y.max() - y.min()) / observers.levels(result) / 4
    left, right = (((y - end).abs() > slack).nonzero().flatten() for end in (y[0], y[-1]))
    if not len(left) or not len(right):
        return _Need(*bounds)
    first, last, tenth = int(left[0]) - 1, int(right[-1]) + 1, len(x) // 10
    is_flat = first > tenth, last < len(x) - tenth
    return _Need(float(x[first * is_flat[0]]), float(x[last if is_flat[1] else -1]), *is_flat)


def _is_activation(node: Node) -> bool:
    return node.op.removesuffix("_") in ELEMENTWISE and node.origin.all_input_nodes == [
        *node.origin.args[:1]
    ] and len(node.inputs) == 1  # fmt: skip


def _is_a_table(node: Node | None) -> bool:
    is_arithmetic = node and node.op.removesuffix("_") in ("add", "sub", "mul", "div", "neg", "abs")
    return bool(node and _is_activation(node) and not fuses(node) and not is_arithmetic)


def _least_error(
    observer: Any, lows: torch.Tensor, highs: torch.Tensor, histograms: Sequence[Histogram]
) -> Bounds:
    weight = sum(histogram.squares.sum() for histogram in histograms)
    if not weight:
        return float(lows[0]), float(highs[0])
    if observers.is_symmetric(observer):
        highs = torch.maximum(-lows, highs)
        lows = -highs
    steps = (highs - lows[:, None]) / observers.levels(observer)
    error = weight * steps.square() / 12
    error += _clipping(lows, -1, histograms)[:, None] + _clipping(highs, 1, histograms)
    if not observers.is_symmetric(observer):
        row, column = divmod(int(error.argmin()), len(highs))
    elif observers.levels(observer) <= _MANY_LEVELS or error[0, 0] > _SLIGHT * len(
        histograms[0].gradients
    ):
        row = column = int(error.diagonal().argmin())
    else:
        row = column = 0
    return float(lows[row]), float(highs[column])


def _clipping(limits: torch.Tensor, side: int, histograms: Sequence[Histogram]) -> torch.Tensor:
    """Clipped values all err in one direction, so their errors can add up where roundings cancel."""
    together, apart = torch.zeros(()), torch.zeros(())
    for histogram in histograms:
        excess = ((histogram.centres[:, None] - limits) * side).clamp(min=0)
        together = together + histogram.gradients @ excess
        apart = apart + histogram.squares @ excess.square()
    return torch.maximum(together.square().sum(0), apart)
