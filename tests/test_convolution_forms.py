"""Every form of a convolution gives the same bits, whether or not Vela would choose it."""

import random
from collections import Counter

import numpy as np
import pytest
from graphlint_fixers import (
    costly_depth_multiplier,
    costly_dilated_conv,
    costly_strided_conv,
    costly_transposed_conv,
)
from rewrites import assert_proved_alike

from graphlint.errors import Declined
from graphlint.rewrite import build
from graphlint.rules.forms import Form, rewrites_of
from graphlint.tosa import ops
from graphlint.tosa.windows import scratch_graph


def geometry(chance, strides, dilations, transposed):
    """One axis: input size, kernel, stride, dilation, both paddings and output size."""
    while True:
        size, kernel = chance.randint(1, 20), chance.randint(1, 5)
        stride, dilation = chance.choice(strides), chance.choice(dilations)
        reach = (kernel - 1) * dilation
        if transposed:
            before, after = chance.randint(-reach, 0), chance.randint(-reach, stride - 1)
            result, rest = (size - 1) * stride + before + after + kernel, 0
        else:
            before, after = chance.randint(0, reach + 1), chance.randint(0, reach + 1)
            result, rest = divmod(size + before + after - reach - 1 + stride, stride)
        if result > 0 and not rest:
            return size, kernel, stride, dilation, (before, after), result


def convolution(seed, kinds, strides=(1,), dilations=(1,)):
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    kind = chance.choice(kinds)
    transposed, depthwise = kind == "TRANSPOSE_CONV2D", kind == "DEPTHWISE_CONV2D"
    axes = [geometry(chance, strides, dilations, transposed) for _ in range(2)]
    axes[0] = (1, 1, 1, 1, (0, 0), 1) if chance.random() < 0.3 else axes[0]
    size, kernel, stride, dilation, pad, result = zip(*axes)
    count, channels, multiplier = chance.choice([1, 2]), chance.randint(1, 4), chance.randint(1, 3)
    depth = channels * multiplier
    weight = (*kernel, channels, multiplier) if depthwise else (depth, *kernel, channels)

    def drawn(low, high, shape, dtype):
        return ops.constant(numbers.integers(low, high, shape), dtype)

    editor = scratch_graph([(count, channels, *size)], "int8")
    image = build.permute(editor, editor.mirror.nodes[0], (0, 2, 3, 1))
    placing = {"out_pad" if transposed else "pad": (*pad[0], *pad[1]), "stride": stride}
    sums = ops.operator(
        editor, kind, [image], (count, *result, depth), "int32",
        weight=drawn(-100, 100, weight, "int8"), bias=drawn(-999, 999, depth, "int32"),
        input_zp=drawn(-20, 20, 1, "int8"), weight_zp=drawn(-9, 9, 1, "int8"),
        local_bound=False, acc_type=ops.ACCUMULATE_INT32,
        **placing, **({} if transposed else {"dilation": dilation}),
    )  # fmt: skip
    scales = {
        "multiplier": drawn(2**30, 2**31, depth, "int32"),
        "shift": drawn(38, 40, depth, "int8"),
    }
    narrow = editor.copy(ops.convert(editor, sums, "int8"), per_channel=True, **scales)
    table = drawn(-128, 128, 256, "int8")
    editor.set_output(0, ops.operator(editor, "TABLE", [narrow], narrow.shape, table=table))
    return editor.finish(), sums.name


BOTH = ["CONV2D", "DEPTHWISE_CONV2D"]
FAMILIES = {
    "strided": (costly_strided_conv, {"kinds": BOTH, "strides": (4, 5, 6)}),
    "dilated": (costly_dilated_conv, {"kinds": BOTH, "dilations": (1, 2, 3, 4, 7)}),
    "transposed": (costly_transposed_conv, {"kinds": ["TRANSPOSE_CONV2D"], "strides": (1, 2, 3, 4)}),
    "multiplied": (costly_depth_multiplier, {"kinds": BOTH[1:], "strides": (1, 2), "dilations": (1, 2)}),
}  # fmt: skip


@pytest.mark.parametrize("family", FAMILIES)
def test_every_form_keeps_the_bits(family):
    fixer, options = FAMILIES[family]
    forms, proved = rewrites_of(f for f in vars(fixer).values() if isinstance(f, Form)), Counter()
    for seed in range(60):
        mirror, name = convolution(seed, **options)
        for form in forms:
            try:
                edited = form(mirror, mirror[name]).finish()
            except Declined:
                continue
            assert_proved_alike(mirror, edited)
            proved[form] += 1
    assert min(proved[form] for form in forms) >= 5
