"""Rounding a layer's weights so that their errors cancel, and correcting the mean error in its bias.

Weights are rounded column by column, and the columns that are left make up for each error. That is
the method of GPTQ (Frantar et al., arXiv 2210.17323).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch.nn import functional

from ...ir.mirror import Mirror, Node
from .layers import channel_axis, stored
from .running import EdgeRunner, Episode, layer_by_layer

_BLOCK, _MOST_COLUMNS, _ENOUGH_ROWS = 64, 4608, 4096
#: Added to the diagonal of the inputs' correlations: always, and where there are few inputs.
_DAMPING, _SHRINKING = 0.01, 0.5
#: A bias moves by at most so many times its channel's median error, which is taken in so many places.
_MOST_SHIFT, _SAMPLES = 1.5, 256


def rounded_weight(
    graph: Mirror, layer: Node, inputs: Sequence[torch.Tensor], steps: torch.Tensor, limit: int
) -> torch.Tensor | None:
    """On a grid of `steps` by output channel, up to `limit` steps from zero."""
    weight = stored(graph, layer.inputs[1]).float()
    columns, groups = weight[0].numel(), layer.args.get("groups", 1)
    if layer.op not in ("linear", "conv1d", "conv2d") or not 1 < columns <= _MOST_COLUMNS:
        return None
    most = max(_ENOUGH_ROWS, 4 * columns) // len(inputs) + 1
    rows = torch.cat([_thinned(_patches(layer, weight, x.float()), most) for x in inputs])
    rows = rows.reshape(len(rows), groups, columns).transpose(0, 1)
    if not rows.isfinite().all():
        return None
    in_steps = (weight.flatten(1) / steps.reshape(-1, 1)).reshape(groups, -1, columns)
    integers = _with_feedback(in_steps, _feedback(rows), limit)
    return (integers.flatten(0, 1) * steps.reshape(-1, 1)).reshape(weight.shape)


def _patches(layer: Node, weight: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """One row for each place where the weights are applied."""
    if layer.op == "linear":
        return x.reshape(-1, x.shape[-1])
    rank = weight.dim() - 2

    def pair(given: Sequence[int], neutral: int) -> list[int]:
        return [*[neutral] * (2 - rank), *(list(given) * rank)[:rank]]

    kernel, args = pair(tuple(weight.shape[2:]), 1), layer.args
    dilation, padding = pair(args.get("dilation") or (1,), 1), args.get("padding") or (0,)
    same = [(d * (k - 1) + 1) // 2 * (padding == "same") for k, d in zip(kernel, dilation)]
    images = x.reshape(-1, x.shape[-rank - 1], *pair(tuple(x.shape[-rank:]), 1))
    padding = same if isinstance(padding, str) else pair(padding, 0)
    patches = functional.unfold(images, kernel, dilation, padding, pair(args.get("stride") or (1,), 1))  # fmt: skip
    return patches.transpose(1, 2).flatten(0, 1)


def _thinned(rows: torch.Tensor, most: int) -> torch.Tensor:
    if len(rows) <= most:
        return rows
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most]]


def _feedback(rows: torch.Tensor) -> torch.Tensor:
    """For each group, how much of each column's error goes to each later column."""
    count, columns = rows.shape[1:]
    products = (rows.mT @ rows).double()
    diagonal = products.diagonal(0, 1, 2)
    mean = diagonal.mean(1, keepdim=True).clamp(min=1e-30)
    diagonal += _DAMPING * mean + _SHRINKING * columns / count * (diagonal + mean) / 2
    # The upper Cholesky factor of the inverse, from the factor of the reversed matrix.
    upper = torch.linalg.cholesky(products.flip(1, 2)).flip(1, 2)
    factor = torch.linalg.solve_triangular(upper, torch.eye(columns).double(), upper=True)
    return (factor / factor.diagonal(0, 1, 2)[..., None]).float()


def _with_feedback(weights: torch.Tensor, feedback: torch.Tensor, limit: int) -> torch.Tensor:
    columns = weights.mT.contiguous()
    for start in range(0, columns.shape[1], _BLOCK):
        end = start + _BLOCK
        block, inner = columns[:, start:end], feedback[:, start:end, start:end]
        errors = torch.empty_like(block)
        for at in range(block.shape[1]):
            integers = block[:, at].round().clamp_(-limit, limit)
            errors[:, at] = block[:, at] - integers
            block[:, at] = integers
            block[:, at + 1 :].addcmul_(inner[:, at, at + 1 :, None], errors[:, at, None], value=-1)
        columns[:, end:] -= feedback[:, start:end, end:].mT @ errors
    return columns.mT


class Results(NamedTuple):
    """A layer's results by channel: their mean, and their values in some places."""

    means: torch.Tensor
    samples: torch.Tensor

    @classmethod
    def of(cls, graph: Mirror, layer: Node, results: Sequence[torch.Tensor]) -> Results:
        axis = channel_axis(graph, layer)
        rows = [result.movedim(axis, -1).reshape(-1, result.shape[axis]) for result in results]
        means = sum(own.sum(0).double() for own in rows) / sum(map(len, rows))
        return cls(means, torch.cat([_thinned(own, _SAMPLES // len(rows) + 1) for own in rows]))


def corrected_biases(
    quantized: EdgeRunner, episodes: Sequence[Episode], wanted: Mapping[str, Results]
) -> dict[str, torch.Tensor]:
    """Those with which each channel has the float model's mean, given the corrections before it."""
    graph, biases = quantized.mirror, {}
    for layer, _, results in layer_by_layer(quantized, episodes):
        if layer.name not in wanted:
            continue
        exact, own = wanted[layer.name], Results.of(graph, layer, results)
        # A few large errors can set the mean, and correcting that would spoil all the small values.
        usual = _MOST_SHIFT * (exact.samples - own.samples).abs().median(0).values.double()
        shift = (exact.means - own.means).clamp(-usual, usual).nan_to_num(0, 0, 0)
        biases[layer.inputs[2]] = stored(graph, layer.inputs[2]) + shift
        for result in results:
            result.movedim(channel_axis(graph, layer), -1).add_(shift.to(result.dtype))
    return biases
