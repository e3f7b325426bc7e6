"""What TOSA forbids, and the reference model finds only once it runs the operator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .semantics import Types


def fault_of(
    kind: str, call: Types, operand: tuple[int, ...], args: Mapping[str, Any]
) -> str | None:
    """`operand` is the shape of the first one."""
    for name in ("input_zp", "a_zp", "b_zp", "output_zp"):
        dtype = call.dtype if name == "output_zp" else call.reads
        takes_none = dtype != "int8" and not args.get(name.replace("zp", "unsigned"))
        if takes_none and isinstance(zero := args.get(name), np.ndarray) and zero.any():
            return f"has a zero point for an {dtype}"
    if kind == "PAD" and min(args["padding"]) < 0:
        return "has a negative padding"
    return None if _has_its_shape(kind, call.shape, operand, args) else "has the wrong shape"


def _has_its_shape(
    kind: str, shape: tuple[int, ...], operand: tuple[int, ...], args: Mapping[str, Any]
) -> bool:
    if kind in ("RESHAPE", "SLICE"):
        return shape == tuple(args["shape" if kind == "RESHAPE" else "size"])
    if kind.startswith("REDUCE_"):
        return shape == tuple(1 if at == args["axis"] else n for at, n in enumerate(operand))
    if kind == "RESIZE":
        scale = args["scale"]
        axes = zip(operand[1:], shape[1:], scale[::2], scale[1::2], args["offset"], args["border"])
        return all(
            (old - 1) * parts - offset + border == (new - 1) * step
            for old, new, parts, step, offset, border in axes
        )
    return True
