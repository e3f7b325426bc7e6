"""Random TOSA graphs of what `random_graphs` leaves out: indices, bools, int32 and the rarer options."""

from __future__ import annotations

import math
from dataclasses import replace

from random_graphs import RandomGraph

from graphlint.ir.mirror import Mirror, Node
from graphlint.rewrite import build
from graphlint.tosa import ops


class RareGraph(RandomGraph):
    def mirror(self) -> Mirror:
        kinds = [self.gather, self.scatter, self.logic, self.wide_move, self.integers, self.cast]
        kinds += [self.bilinear, self.multiplied, self.spread, self.volume, self.negate]
        kinds += [self.unsigned, self.twice_rounded, self.with_constant, self.rank, self.shift]
        for _ in range(self.chance.randint(1, 3)):
            value = self.chance.choice(kinds)(self.values[-1])
            self.values += [value] if value and value.bytes < 60_000 else []
            self.values.append(
                self.chance.choice([self.rescale, self.permute, self.binary])(self.values[-1])
            )
        self.editor.set_output(0, self.values[-1])
        return replace(self.editor.finish(), serials=None)

    def stored(self, low: int, high: int, shape, dtype: str, like: Node) -> Node:
        return ops.const_node(self.editor, self.drawn(low, high, shape, dtype), like)

    def viewed(self, x: Node, shape) -> Node:
        return build.call(self.editor, "tosa.RESHAPE", {"operands": [x], "shape": shape}, shape, x)

    def index(self, x: Node, rows: int, count: int) -> Node:
        """Some of the tensor's own values, brought into the range of `rows`, which is a power of two."""
        few = ops.narrow(self.editor, self.viewed(x, (1, math.prod(x.shape))), 1, 0, count)
        wide = self.op("CAST", [few], few.shape, "int32")
        return self.op(
            "BITWISE_AND", [wide, self.stored(rows - 1, rows, (1, 1), "int32", x)], wide.shape
        )

    def gather(self, x: Node) -> Node:
        count, depth = min(math.prod(x.shape), 5), x.shape[-1]
        if self.chance.random() < 0.5:
            rows, table = 16, self.stored(-99, 99, (1, 16, depth), x.dtype, x)
        else:
            table = self.viewed(x, (1, math.prod(x.shape) // depth, depth))
            rows = 2 ** (table.shape[1].bit_length() - 1)
        return self.op("GATHER", [table, self.index(x, rows, count)], (1, count, depth))

    def scatter(self, x: Node) -> Node:
        rows = self.viewed(x, (1, math.prod(x.shape[:-1]), x.shape[-1]))
        new = self.rescale(ops.narrow(self.editor, rows, 1, 0, 1))
        at = self.index(x, 2 ** (rows.shape[1].bit_length() - 1), 1)
        return self.op("SCATTER", [rows, at, new], rows.shape)

    def logic(self, x: Node) -> Node:
        choice, y = self.chance.choice, self.rescale(self.other(x))
        a, b = (self.scaled(value, "int32", 1) for value in (x, y))
        sides = (a, b), (a, self.stored(-9, 9, (1,) * len(x.shape), "int32", x))
        tests = [
            self.op(choice(["EQUAL", "GREATER", "GREATER_EQUAL"]), pair, x.shape, "bool")
            for pair in sides
        ]
        picks = self.op(choice(["LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR"]), tests, x.shape)
        if (kind := choice(["LOGICAL_NOT", "REDUCE_ANY", "REDUCE_ALL", "CAST"])) == "CAST":
            return self.op(kind, [picks], x.shape, x.dtype)
        args = {} if kind == "LOGICAL_NOT" else {"axis": self.axis(x)}
        picks = self.op(
            kind, [picks], ops.with_size(x.shape, args["axis"], 1) if args else x.shape, **args
        )
        return self.op("SELECT", [picks, x, y], x.shape, x.dtype)

    def wide_move(self, x: Node) -> Node:
        wide = [self.scaled(value, "int32", 1) for value in (x, self.rescale(x))]
        product = self.op(
            "MUL", wide, x.shape, shift=ops.constant([self.chance.choice([0, 0, 3])], "int8")
        )
        moved = self.chance.choice([self.permute, self.cut, self.tile])(product) or product
        return self.scaled(moved, self.dtype, 1.3 / 2 ** (int(self.dtype[3:]) - 1))

    def integers(self, x: Node) -> Node:
        a, kind = (
            self.scaled(x, "int32", 1),
            self.chance.choice(["INTDIV", "CLZ", "BITWISE_NOT", "BITWISE_OR"]),
        )
        others = [self.stored(1, 9, x.shape, "int32", x)] * (kind in ("INTDIV", "BITWISE_OR"))
        return self.scaled(self.op(kind, [a, *others], x.shape), self.dtype, 0.9)

    def shift(self, x: Node) -> Node:
        kind = self.chance.choice(["LOGICAL_LEFT", "LOGICAL_RIGHT", "ARITHMETIC_RIGHT"])
        bits = self.stored(7, 8, (1,) * len(x.shape), x.dtype, x)
        bits = (
            self.op("BITWISE_AND", [self.rescale(x), bits], x.shape)
            if self.chance.random() < 0.5
            else bits
        )
        return self.op(
            f"{kind}_SHIFT", [x, bits], x.shape, **({"round": True} if "ARITH" in kind else {})
        )

    def cast(self, x: Node) -> Node:
        other = self.chance.choice(["int32", "bool", {"int8": "int16", "int16": "int8"}[x.dtype]])
        there = self.op("CAST", [x], x.shape, other)
        if other == "int32":
            there = self.op("ADD", [there, self.scaled(self.rescale(x), "int32", 1)], x.shape)
        return self.op("CAST", [there], x.shape, x.dtype)

    def bilinear(self, x: Node) -> Node | None:
        if len(x.shape) != 4 or x.dtype != "int8":
            return None
        up, edge = self.chance.choice([2, 4]), self.chance.choice([0, 1])
        size = [up * n if edge else up * (n - 1) + 1 for n in x.shape[1:3]]
        sums = self.op(
            "RESIZE", [x], (x.shape[0], *size, x.shape[3]), "int32", scale=(2 * up, 2) * 2,
            offset=((1 - up) * edge,) * 2, border=((up - 1) * edge,) * 2, mode=2,
        )  # fmt: skip
        return self.scaled(sums, "int8", 1 / (2 * up) ** 2)

    def layer(self, kind: str, x: Node, kernel, shape, **placing) -> Node | None:
        if x.dtype != "int8" or min(shape) < 1:
            return None
        sums = self.op(
            kind, [x], shape, "int32", weight=self.drawn(-127, 128, kernel, "int8"),
            bias=self.drawn(-999, 999, self.chance.choice([1, shape[-1]]), "int32"),
            input_zp=self.zero_point("int8"), weight_zp=self.zero_point("int8"), local_bound=False,
            acc_type=ops.ACCUMULATE_INT32, **placing,
        )  # fmt: skip
        return self.scaled(sums, "int8", 0.003)

    def multiplied(self, x: Node) -> Node | None:
        if len(x.shape) != 4:
            return None
        kernel, stride, dilation, pad, size = self.window(x, 3, [1, 2], [1, 2])
        x = ops.narrow(self.editor, x, 3, 0, self.chance.choice([1, x.shape[3]]))
        shape, placing = (
            (x.shape[0], *size, 3 * x.shape[3]),
            {"pad": pad, "stride": stride, "dilation": dilation},
        )
        return self.layer("DEPTHWISE_CONV2D", x, (*kernel, x.shape[3], 3), shape, **placing)

    def spread(self, x: Node) -> Node | None:
        if len(x.shape) != 4:
            return None
        kernel, stride = ([self.chance.randint(1, most) for _ in range(2)] for most in (4, 3))
        pad = [self.chance.randint(1 - size, 1) for size in kernel for _ in range(2)]
        size = [
            (n - 1) * stride[i] + kernel[i] + pad[2 * i] + pad[2 * i + 1]
            for i, n in enumerate(x.shape[1:3])
        ]
        placing = {"out_pad": tuple(pad), "stride": tuple(stride)}
        return self.layer(
            "TRANSPOSE_CONV2D", x, (5, *kernel, x.shape[3]), (x.shape[0], *size, 5), **placing
        )

    def volume(self, x: Node) -> Node | None:
        if len(x.shape) != 4:
            return None
        placing = {"pad": (1, 0, 0, 0, 0, 1), "stride": (1, 1, 1), "dilation": (1, 1, 1)}
        result = self.layer(
            "CONV3D", self.viewed(x, (*x.shape, 1)), (4, 2, 1, 2, 1), (*x.shape, 4), **placing
        )
        return result and self.viewed(result, (*x.shape[:3], 4 * x.shape[3]))

    def negate(self, x: Node) -> Node:
        return self.op(
            "NEGATE",
            [x],
            x.shape,
            input_zp=self.zero_point(x.dtype),
            output_zp=self.zero_point(x.dtype),
        )

    def unsigned(self, x: Node) -> Node:
        side = self.chance.choice(["input", "output"])
        zero = ops.constant([-(2 ** (int(x.dtype[3:]) - 1))], x.dtype)
        return self.editor.copy(
            self.rescale(x), [x], **{f"{side}_unsigned": True, f"{side}_zp": zero}
        )

    def twice_rounded(self, x: Node) -> Node:
        wide = self.scaled(x, "int32", 8)
        return self.editor.copy(self.scaled(wide, self.dtype, 0.11), [wide], rounding_mode=3)

    def with_constant(self, x: Node) -> Node:
        shape = self.chance.choice([x.shape, (1,) * (len(x.shape) - 1) + x.shape[-1:]])
        stored = self.stored(-99, 99, shape, x.dtype, x)
        if self.chance.random() < 0.3 and shape == x.shape:
            return ops.concat(self.editor, [stored, x], self.axis(x))
        wide = [self.scaled(value, "int32", 4) for value in (x, stored)]
        kind = self.chance.choice(["ADD", "MUL", "MAXIMUM"])
        args = {"shift": ops.constant([0], "int8")} if kind == "MUL" else {"nan_mode": 1}
        return self.scaled(
            self.op(kind, wide, x.shape, **args), self.dtype, 0.001 if kind == "MUL" else 0.2
        )

    def rank(self, x: Node) -> Node | None:
        if len(x.shape) < 3 or x.dtype != "int8":
            return None
        shape = x.shape[: (axis := self.axis(x))] + x.shape[axis + 1 :]
        return self.op(
            "CAST", [self.op("ARGMAX", [x], shape, "int32", axis=axis, nan_mode=1)], shape, "int8"
        )
