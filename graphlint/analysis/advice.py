"""What to write in PyTorch in place of an operator that falls off the NPU."""

from __future__ import annotations

import re

from ..ir.mirror import Node

_INLINE = "move the block out of `forward`, or call `run_decompositions({})` before quantizing"
_MATRIX = (
    "one constant `F.linear` for each axis, with the weights that the resize gives to `torch.eye`"
)
_SLICES = "take the elements with slices, and join them with `torch.cat`"
#: graphlint has a form for these.
_REWRITTEN = {
    "conv1d conv2d convolution": "a stride of 3 at most, then `F.max_pool2d(y, 1, rest)`; or `F.pixel_unshuffle(x, stride)` first",
    "conv3d": "a `Conv2d` whose channels are the slices that the kernel reaches",
    "conv_transpose1d conv_transpose2d": "a plain convolution with a channel for each position in the stride, then `F.pixel_shuffle`",
    "max_pool1d": "use `max_pool2d` on `x.unsqueeze(2)`",
    "avg_pool1d": "use `avg_pool2d` on `x.unsqueeze(2)`",
    "max_pool2d avg_pool2d": "a stride of 3 at most, then `F.max_pool2d(y, 1, rest)`; over a whole image, `amax` or `mean`",
    "adaptive_max_pool1d adaptive_max_pool2d": "use `x.amax((2, 3), keepdim=True)`, or `max_pool2d`",
    "adaptive_avg_pool1d": "use `x.mean(-1, keepdim=True)`, or `avg_pool2d` on `x.unsqueeze(2)`",
    "upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d": _MATRIX,
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d": "`torch.stack` copies and reshape, or slice with a step",
    "index index_select flip roll unfold": _SLICES,
    "im2col": f"use `F.pixel_unshuffle`, or {_SLICES}",
    "instance_norm": "use a `GroupNorm` with one group for each channel",
    "rms_norm": "write it out: `x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight`",
    "mish": "write it out: `x * (2 / (1 + torch.sigmoid(-x) ** 2) - 1)`",
    "std var": "write it out: `(x - x.mean(d, keepdim=True)).square().mean(d)`, and `sqrt`",
    "linalg_vector_norm norm": "write it out: `(x * x).sum(d, keepdim=True).sqrt()`",
    "addcmul addcdiv": "write it out: `x + a * b`, or `x + a / b`",
    "addmm": "use `F.linear`, with the matrix transposed",
    "masked_fill where": "multiply by a mask of zeros and ones, or use `F.leaky_relu`",
    "embedding": "gather the table's int8 rows first, or look them up in the firmware",
}  # fmt: skip
_OTHERS = {
    "wrap_with_autocast wrap_with_set_grad_enabled": _INLINE,
    "argmax argmin topk sort": "if this is the last operator, return the scores and rank them in the firmware",
    "index_copy index_put": "shift the cache: `torch.cat([cache[:, 1:], new], 1)`",
}
_ADVICE = {op: text for ops, text in (_REWRITTEN | _OTHERS).items() for op in ops.split()}


def written_as(node: Node) -> str:
    """The operator that the user wrote, of which a node may be only a part."""
    # torch numbers its calls: `add__1`, `__getitem___2`, `where.self_1`.
    name = re.sub(r"(\.\w+)?_(fix)?\d+$", "", node.marks.call or "").strip("_")
    return "indexing" if name == "getitem" else name or node.op


def advice_for(operator: str) -> str | None:
    return _ADVICE.get(operator.removesuffix("_"))


def has_a_rewrite(operator: str) -> bool:
    return any(operator in ops.split() for ops in _REWRITTEN)
