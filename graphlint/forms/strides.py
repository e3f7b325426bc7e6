"""Convolutions and pools of any stride and rank, as 2-D ones with the small strides of every NPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..errors import Declined
from ..ir.mirror import Node
from ..target import LARGEST_NATIVE_STRIDE
from ..tosa.ops import Array, dims, with_size
from .sketch import Sketch


def _as_pair(values: Sequence[int], filler: int) -> tuple[int, ...]:
    """A line is an image with one row."""
    return (filler, *values)[-2:]


def _small(stride: int) -> int:
    return next(step for step in range(LARGEST_NATIVE_STRIDE, 0, -1) if stride % step == 0)


def _undilated(weight: Array, dilation: Sequence[int]) -> Array:
    extent = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilation)]
    filled = np.zeros((*weight.shape[:2], *extent), weight.dtype)
    filled[tuple(slice(None, None, gap) for gap in (1, 1, *dilation))] = weight
    return filled


def _convolution(s: Sketch) -> tuple[Node, Array, tuple[int, ...], tuple[int, ...]]:
    """The input, the kernel without gaps, the stride and the padding, with at least two axes."""
    weight = s.weight("weight")
    axes = weight.ndim - 2
    if isinstance(s.argument("padding"), str):
        raise Declined("its padding is not given in numbers")
    weight = _undilated(weight, s.per_axis("dilation", 1, axes))
    stride, padding = s.per_axis("stride", 1, axes), s.per_axis("padding", 0, axes)
    x = s.reshape(s.x, (-1, *dims(s.x)[-axes - 1 : -axes], *[1] * (axes == 1), *dims(s.x)[-axes:]))
    if axes == 1:
        return x, weight[:, :, None], _as_pair(stride, 1), _as_pair(padding, 0)
    return x, weight, stride, padding


def _thinned(s: Sketch, image: Node, stride: Sequence[int], size: Sequence[int]) -> Node:
    for axis, step, count in zip((2, 3), stride, size):
        image = s.take(image, axis, np.arange(count) * (step // _small(step)))
    return image


def conv_then_thinned(s: Sketch) -> Node:
    x, weight, stride, padding = _convolution(s)
    dense = s.conv2d(x, weight, s.bias(), [*map(_small, stride)], padding, s.argument("groups", 1))
    return _thinned(
        s, dense, stride, _as_pair(dims(s.result)[-len(s.weight("weight").shape) + 2 :], 1)
    )


def conv_folded(s: Sketch) -> Node:
    x, weight, stride, padding = _convolution(s)
    return _folded(s, x, weight, stride, padding)


def _folded(
    s: Sketch, x: Node, weight: Array, stride: Sequence[int], padding: Sequence[int]
) -> Node:
    """Each block of pixels that a large stride steps over becomes one pixel's channels."""
    count = dims(x)[0]
    blocks = [step if step > LARGEST_NATIVE_STRIDE else 1 for step in stride]
    for axis, block, pad in zip((2, 3), blocks, padding):
        if block == 1:
            continue
        kernel, size = weight.shape[axis], dims(x)[axis]
        taps, results = -(-kernel // block), (size + 2 * pad - kernel) // block + 1
        x = s.window(x, axis, -pad, (results + taps - 1) * block)
        widths = [(0, taps * block - kernel if a == axis else 0) for a in range(4)]
        split = (*weight.shape[:axis], taps, block, *weight.shape[axis + 1 :])
        weight = np.moveaxis(np.pad(weight, widths).reshape(split), axis + 1, 2)
        weight = weight.reshape(len(weight), -1, *weight.shape[3:])
        height, width = dims(x)[2:]
        if axis == 2:
            x = s.permute(x, (-1, height // block, block, width), (0, 2, 1, 3))
        else:
            x = s.permute(x, (-1, height, width // block, block), (0, 3, 1, 2))
        x = s.reshape(x, (count, -1, *dims(x)[2:]))
    stride = [step // block for step, block in zip(stride, blocks)]
    padding = [pad * (block == 1) for pad, block in zip(padding, blocks)]
    return s.conv2d(x, weight, s.bias(), stride, padding, s.argument("groups", 1))


def conv3d_by_slices(s: Sketch) -> Node:
    """The slices that a kernel reaches become channels, and the result's slices a batch."""
    x, weight, stride, padding = _convolution(s)
    (count, channels, _, height, width), depth, taps = dims(x), dims(s.result)[-3], weight.shape[2]
    x = s.reshape(x, (count * channels, -1, height * width))
    x = s.window(x, 1, -padding[0], (depth - 1) * stride[0] + taps)
    x = s.cat([s.take(x, 1, tap + stride[0] * np.arange(depth)) for tap in range(taps)], 1)
    x = s.permute(x, (count, channels * taps, depth, height * width), (0, 2, 1, 3))
    x = s.reshape(x, (count * depth, channels * taps, height, width))
    images = _folded(
        s, x, weight.reshape(len(weight), -1, *weight.shape[3:]), stride[1:], padding[1:]
    )
    return s.permute(images, (count, depth, len(weight), -1), (0, 2, 1, 3))


def transposed_by_phases(s: Sketch) -> Node:
    """Each position within a stride is a channel of a plain convolution, and these are interleaved."""
    x, weight, stride, padding = _convolution(s)
    groups, axes = s.argument("groups", 1), len(s.weight("weight").shape) - 2
    size = _as_pair(dims(s.result)[-axes:], 1)
    reach = zip(weight.shape[2:], stride, padding, size, dims(x)[2:])
    taps = [max(-(-k // step), -(-(pad + out) // step) - n + 1) for k, step, pad, out, n in reach]
    widths = [(0, t * step - k) for t, step, k in zip(taps, stride, weight.shape[2:])]
    split = np.pad(weight, [(0, 0), (0, 0), *widths]).reshape(
        groups, len(weight) // groups, -1, taps[0], stride[0], taps[1], stride[1]
    )
    # A phase that the kernel does not reach still needs its channel's scale.
    split = split.real + 1j * split.imag.max((1, 3, 4, 5, 6), keepdims=True)
    kernel = split[:, :, :, ::-1, :, ::-1].transpose(0, 2, 4, 6, 1, 3, 5)
    bias = None if (own := s.bias()) is None else own.repeat(stride[0] * stride[1])
    kernel = kernel.reshape(-1, len(weight) // groups, *taps)
    phases = s.conv2d(x, kernel, bias, padding=[t - 1 for t in taps], groups=groups)
    count, _, height, width = dims(phases)
    image = s.permute(phases, (-1, stride[1], height, width), (0, 2, 3, 1))
    image = s.permute(image, (-1, stride[0], height, width * stride[1]), (0, 2, 1, 3))
    image = s.reshape(image, (count, -1, height * stride[0], width * stride[1]))
    return s.narrow(s.narrow(image, 2, padding[0], size[0]), 3, padding[1], size[1])


def _pool_axes(s: Sketch) -> int:
    return int(s.node.op[-2])


def pool_then_thinned(s: Sketch) -> Node:
    axes, is_max = _pool_axes(s), "max" in s.node.op
    image, size = _as_pair(dims(s.x)[-axes:], 1), _as_pair(dims(s.result)[-axes:], 1)
    if "adaptive" in s.node.op:
        if any(whole % part for whole, part in zip(image, size)):
            raise Declined("its windows differ in size")
        kernel = stride = tuple(whole // part for whole, part in zip(image, size))
        padding: tuple[int, ...] = (0, 0)
    else:
        kernel = _as_pair(s.per_axis("kernel_size", 1, axes), 1)
        stride = _as_pair(s.per_axis("stride", s.argument("kernel_size"), axes), 1)
        padding = _as_pair(s.per_axis("padding", 0, axes), 0)
    stride = tuple(step if count > 1 else 1 for step, count in zip(stride, size))
    if set(s.per_axis("dilation", 1, axes)) != {1} or s.argument("divisor_override"):
        raise Declined("it has gaps, or a divisor of its own")
    x, small = s.reshape(s.x, (1, -1, *image)), tuple(map(_small, stride))
    for axis, k, step, pad, count in zip((2, 3), kernel, stride, padding, size):
        length, missing = dims(x)[axis], (count - 1) * step + k - dims(x)[axis] - 2 * pad
        if missing > 0 and not is_max:
            raise Declined("its last window is cut off")
        # With `ceil_mode`, copies of the last element fill the last window.
        x = s.take(x, axis, np.arange(length + max(missing, 0)).clip(0, length - 1))
    dense = [(n + 2 * p - k) // t + 1 for n, p, k, t in zip(dims(x)[2:], padding, kernel, small)]
    counting = (
        {}
        if is_max
        else {"ceil_mode": False, "count_include_pad": s.argument("count_include_pad", True)}
    )
    pooled = s.call(
        f"{'max' if is_max else 'avg'}_pool2d.default", (*dims(x)[:2], *dense), self=x,
        kernel_size=kernel, stride=small, padding=padding, **counting,
    )  # fmt: skip
    return _thinned(s, pooled, stride, size)


def adaptive_max_by_windows(s: Sketch) -> Node:
    x = s.x
    for axis in range(len(dims(x)) - _pool_axes(s), len(dims(x))):
        whole, count, parts = dims(x)[axis], dims(s.result)[axis], []
        for index in range(count):
            start, end = index * whole // count, -(-(index + 1) * whole // count)
            window, shape = s.narrow(x, axis, start, end - start), with_size(dims(x), axis, 1)
            parts.append(s.call("amax.default", shape, self=window, dim=(axis,), keepdim=True))
        x = s.cat(parts, axis)
    return x
