"""Small random TOSA graphs, rich in slices, concatenations, reductions, pads and batches."""

from __future__ import annotations

import math
import random
from dataclasses import replace

import numpy as np

from graphlint.ir.mirror import Mirror, Node
from graphlint.rewrite import build
from graphlint.rewrite.editor import Editor
from graphlint.tosa import ops
from graphlint.tosa.windows import scratch_graph

_INT48 = 6


class RandomGraph:
    """Each step reads the latest value. Arithmetic is spelled as ExecuTorch spells it."""

    def __init__(self, seed: int) -> None:
        self.chance, self.numbers = random.Random(seed), np.random.default_rng(seed)
        choice = self.chance.choice
        self.dtype = choice(["int8"] * 4 + ["int16"])
        sizes = [choice([2, 3, 4, 5, 6, 8, 12, 16, 19, 32]) for _ in range(3)]
        shape = choice([(1, *sizes)] * 4 + [(2, *sizes), tuple(sizes), tuple(sizes[:2])])
        self.editor: Editor = scratch_graph([shape], self.dtype)
        self.values = list(self.editor.mirror.nodes)

    def mirror(self) -> Mirror:
        kinds = [self.cut, self.join, self.reduce, self.binary, self.convolve] * 2
        kinds += [self.difference, self.pad, self.permute, self.reshape, self.pool, self.table]
        kinds += [self.rescale, self.matmul, self.tile, self.resize, self.clamp, self.rare]
        for _ in range(self.chance.randint(2, 6)):
            value = self.chance.choice(kinds)(self.values[-1])
            self.values += [value] if value and value.bytes < 60_000 else []
        if len(self.values) < 3:
            self.values.append(self.binary(self.values[-1]))
        last = self.values[-1]
        if self.chance.random() < 0.03:
            shape = last.shape[: (axis := self.axis(last))] + last.shape[axis + 1 :]
            last = self.op("ARGMAX", [last], shape, "int32", axis=axis, nan_mode=1)
        self.editor.set_output(0, last)
        return replace(self.editor.finish(), serials=None)

    def op(self, kind: str, operands: list[Node], shape, dtype=None, **args) -> Node:
        return ops.operator(self.editor, kind, operands, shape, dtype, **args)

    def drawn(self, low: int, high: int, shape, dtype: str):
        return ops.constant(self.numbers.integers(low, high, shape), dtype)

    def zero_point(self, dtype: str | None):
        return self.drawn(*((-30, 30) if dtype == "int8" else (0, 1)), 1, dtype or "")

    def scaled(self, x: Node, dtype: str, gain: float, channels: int = 1) -> Node:
        bits = 15 if x.dtype == "int48" else 31
        fraction, exponent = np.frexp(gain * np.ones(channels))
        fraction = fraction if math.log2(gain) % 1 == 0 else self.numbers.uniform(0.5, 1, channels)
        wide = "int32" if x.dtype == "int48" else x.dtype
        zero = self.zero_point(wide)
        return self.op(
            "RESCALE", [x], x.shape, dtype, output_zp=self.zero_point(dtype),
            multiplier=ops.constant(fraction * 2**bits, f"int{bits + 1}"),
            shift=ops.constant(np.maximum(bits - exponent, 2), "int8"),
            input_zp=replace(zero, dtype="int48", data=bytes(6)) if bits == 15 else zero,
            scale32=bits == 31, rounding_mode=1, per_channel=channels > 1,
            input_unsigned=False, output_unsigned=False,
        )  # fmt: skip

    def axis(self, x: Node) -> int:
        return self.chance.choice([*range(len(x.shape)), len(x.shape) - 1])

    def other(self, x: Node) -> Node:
        return self.chance.choice([value for value in self.values if value.shape == x.shape])

    def cut(self, x: Node) -> Node | None:
        whole = x
        for _ in range(self.chance.randint(1, 2)):
            axis = self.axis(x)
            length = self.chance.randint(max(x.shape[axis] // 2, 1), x.shape[axis])
            x = ops.narrow(
                self.editor, x, axis, self.chance.randint(0, x.shape[axis] - length), length
            )
        return None if x is whole else x

    def difference(self, x: Node) -> Node | None:
        if (size := x.shape[axis := self.axis(x)]) < 2:
            return None
        return self.binary(*(ops.narrow(self.editor, x, axis, start, size - 1) for start in (1, 0)))

    def join(self, x: Node) -> Node:
        parts = [x, self.chance.choice([self.other, self.rescale])(x)]
        if self.chance.random() < 0.25:
            axis = self.axis(x)
            return ops.concat(self.editor, [self.reduce(x, axis) for _ in parts], axis)
        return ops.concat(self.editor, self.chance.sample(parts, 2), self.axis(x))

    def reduce(self, x: Node, axis: int | None = None) -> Node:
        axis = self.axis(x) if axis is None else axis
        shape, kind = ops.with_size(x.shape, axis, 1), self.chance.choice(["MAX", "MIN", "SUM"])
        if kind != "SUM":
            return self.op(f"REDUCE_{kind}", [x], shape, axis=axis, nan_mode=1)
        total = self.op("REDUCE_SUM", [self.scaled(x, "int32", 1)], shape, axis=axis)
        return self.scaled(total, self.dtype, 1.1 / x.shape[axis])

    def binary(self, x: Node, y: Node | None = None) -> Node:
        y = y or (self.reduce(x) if self.chance.random() < 0.2 else self.other(x))
        kind, bits = (
            self.chance.choice(["ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM"]),
            int(self.dtype[3:]),
        )
        up = 2 ** (19 if bits == 8 else 11)
        gains = {"ADD": (up, up * 0.7), "SUB": (up * 0.6, up)}.get(kind, (1, 1))
        wide = [self.scaled(value, "int32", gain) for value, gain in zip((x, y), gains)]
        args = {"shift": ops.constant([0], "int8")} if kind == "MUL" else {"nan_mode": 1}
        down = 1.3 / 2 ** (bits - 1) if kind == "MUL" else 1 if gains[0] == 1 else 0.7 / up
        return self.scaled(self.op(kind, wide, x.shape, **args), self.dtype, down)

    def pad(self, x: Node) -> Node | None:
        padding = [self.chance.choice([0, 0, 1, 2]) for _ in x.shape * 2]
        return ops.pad(self.editor, x, padding, self.zero_point(x.dtype)) if any(padding) else None

    def permute(self, x: Node) -> Node:
        order = tuple(self.chance.sample(range(len(x.shape)), len(x.shape)))
        return self.op("TRANSPOSE", [x], [x.shape[axis] for axis in order], perms=order)

    def reshape(self, x: Node) -> Node:
        *outer, depth = x.shape
        factor = next((f for f in (4, 3, 2) if depth % f == 0), 1)
        rows = math.prod(outer)
        shape = self.chance.choice(
            [(1, rows, factor, depth // factor), (rows, depth), (rows, 1, depth)]
        )
        return build.call(self.editor, "tosa.RESHAPE", {"operands": [x], "shape": shape}, shape, x)

    def window(self, x: Node, reach: int, strides: list[int], dilations: list[int]):
        """For the height and the width: kernel, stride, dilation, padding and output size."""
        axes = []
        for size in x.shape[1:3]:
            for _ in range(50):
                kernel, stride = self.chance.randint(1, reach), self.chance.choice(strides)
                dilation = self.chance.choice(dilations)
                pad = [self.chance.randint(0, kernel // 2) for _ in range(2)]
                steps, rest = divmod(size + sum(pad) - (kernel - 1) * dilation - 1, stride)
                if steps >= 0 and not rest:
                    break
            else:
                kernel, stride, dilation, pad, steps = 1, 1, 1, [0, 0], size - 1
            axes.append((kernel, stride, dilation, pad, steps + 1))
        kernel, stride, dilation, pad, size = zip(*axes)
        return kernel, stride, dilation, (*pad[0], *pad[1]), size

    def convolve(self, x: Node) -> Node | None:
        if len(x.shape) != 4:
            return None
        choice, channels = self.chance.choice, x.shape[3]
        kind = choice(["CONV2D", "CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"])
        kernel, stride, dilation, pad, size = self.window(
            x, choice([3, 5, 9]), [1, 1, 2, 3], [1, 1, 2]
        )
        depth = channels if "DEPTH" in kind else choice([3, 8, 16, 40, 70])
        placing = {"pad": pad, "stride": stride, "dilation": dilation}
        if "TRANSPOSE" in kind:
            kernel = (choice([2, 3]),) * 2
            size = [2 * n + kernel[0] - 2 for n in x.shape[1:3]]
            placing = {"out_pad": (0, 0, 0, 0), "stride": (2, 2)}
        shape = (*kernel, depth, 1) if "DEPTH" in kind else (depth, *kernel, channels)
        reach = choice([2, 8, 127, 127])
        weight = self.numbers.integers(-reach, reach + 1, shape)
        weight *= np.arange(shape[-1]) % 4 < choice([2, 4, 4])
        bias = self.drawn(-999, 999, depth, "int64" if x.dtype == "int16" else "int32")
        if x.dtype == "int16":
            packed = np.frombuffer(bias.data, np.uint8).reshape(-1, 8)[:, :6].tobytes()
            bias = replace(bias, dtype="int48", data=packed)
        sums = self.op(
            kind, [x], (x.shape[0], *size, depth), bias.dtype, weight=ops.constant(weight, "int8"),
            bias=bias, input_zp=self.zero_point(x.dtype), weight_zp=ops.constant([0], "int8"),
            local_bound=False, acc_type=_INT48 if x.dtype == "int16" else ops.ACCUMULATE_INT32, **placing,
        )  # fmt: skip
        return self.scaled(sums, self.dtype, 1.7 / reach / math.sqrt(weight.size / depth), depth)

    def pool(self, x: Node) -> Node | None:
        if len(x.shape) != 4:
            return None
        kernel, stride, _, pad, size = self.window(x, 4, [1, 2, 3], [1])
        args = {"kernel": kernel, "stride": stride, "pad": pad, "nan_mode": 1, "acc_type": 5}
        args |= {"input_zp": (zero := self.zero_point(x.dtype)), "output_zp": zero}
        kind = self.chance.choice(["MAX_POOL2D", "AVG_POOL2D"])
        return self.op(kind, [x], (x.shape[0], *size, x.shape[3]), **args)

    def table(self, x: Node) -> Node:
        if x.dtype == "int8":
            return self.op("TABLE", [x], x.shape, table=self.drawn(-128, 128, 256, "int8"))
        wide = self.op("TABLE", [x], x.shape, "int32", table=self.drawn(-9999, 9999, 513, "int16"))
        return self.scaled(wide, "int16", 2**-7)

    def rescale(self, x: Node) -> Node:
        return self.scaled(x, self.dtype, self.chance.choice([0.6, 0.9, 1.7]))

    def clamp(self, x: Node) -> Node:
        low, high = (
            ops.constant([value * 2 ** (int(x.dtype[3:]) - 8)], x.dtype) for value in (-20, 90)
        )
        return self.op("CLAMP", [x], x.shape, min_val=low.data, max_val=high.data, nan_mode=1)

    def rare(self, x: Node) -> Node:
        kind, y = (
            self.chance.choice(["REVERSE", "SELECT", "BITWISE_XOR", "SHIFT", "ABS"]),
            self.other(x),
        )
        if kind == "REVERSE":
            return self.op(kind, [x], x.shape, axis=self.axis(x))
        if kind == "BITWISE_XOR":
            return self.op(kind, [x, self.rescale(y)], x.shape)
        a, b = (self.scaled(value, "int32", 1) for value in (x, y))
        if kind == "SELECT":
            return self.op(
                kind, [self.op("GREATER", [a, b], x.shape, "bool"), x, y], x.shape, x.dtype
            )
        if kind == "ABS":
            return self.scaled(self.op(kind, [a], x.shape), self.dtype, 1)
        bits = ops.const_node(self.editor, self.drawn(0, 5, (1,) * len(x.shape), "int32"), x)
        shifted = self.op(
            "ARITHMETIC_RIGHT_SHIFT", [a, bits], x.shape, round=self.chance.random() < 0.5
        )
        return self.op("CAST", [shifted], x.shape, self.dtype)

    def matmul(self, x: Node) -> Node | None:
        if len(x.shape) != 3 or x.dtype != "int8":
            return None
        count, rows, depth = x.shape
        turned = self.op("TRANSPOSE", [self.other(x)], (count, depth, rows), perms=(0, 2, 1))
        zero_points = {"a_zp": self.zero_point("int8"), "b_zp": self.zero_point("int8")}
        product = self.op("MATMUL", [x, turned], (count, rows, rows), "int32", **zero_points)
        return self.scaled(product, "int8", 0.01 / depth)

    def tile(self, x: Node) -> Node:
        multiples = ops.with_size([1] * len(x.shape), self.axis(x), self.chance.randint(2, 3))
        return self.op(
            "TILE", [x], [a * b for a, b in zip(x.shape, multiples)], multiples=multiples
        )

    def resize(self, x: Node) -> Node | None:
        if len(x.shape) != 4:
            return None
        shape = x.shape[0], 2 * x.shape[1], 2 * x.shape[2], x.shape[3]
        return self.op(
            "RESIZE", [x], shape, scale=(4, 2, 4, 2), offset=(-1, -1), border=(1, 1), mode=1
        )
