"""A `.pte`'s CPU operators on torch's own kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..errors import NotSimulated, first_line
from ..formats.pte_file import DTYPES
from ..runtime.kernels import Kernel

_LAYOUT_ARGUMENTS = ("memory_format", "layout", "device")


def torch_kernel(name: str, overload: str) -> Kernel:
    namespace, _, packet = name.partition("::")
    if namespace != "aten":
        # These register their operators when they are imported.
        with contextlib.suppress(ImportError):
            import executorch.exir.passes.dim_order_ops_registry
            import executorch.kernels.quantized  # noqa: F401
    operator = getattr(
        getattr(getattr(torch.ops, namespace), packet, None), overload or "default", None
    )
    if not isinstance(operator, torch._ops.OpOverload):
        raise NotSimulated(
            f"torch has no kernel for the CPU operator {name}.{overload}".rstrip(".")
        )

    def run(arguments: Sequence[Any]) -> Sequence[Any]:
        schema = operator._schema.arguments
        given = [(entry, _for_torch(entry, value)) for entry, value in zip(schema, arguments)]
        named = {entry.name: value for entry, value in given if entry.kwarg_only}
        outs = [value for entry, value in given if entry.is_out]
        try:
            result = operator(*(value for entry, value in given if not entry.kwarg_only), **named)
        except (RuntimeError, IndexError) as error:
            raise NotSimulated(f"{name}.{overload} fails: {first_line(error)}") from error
        leaves = torch.utils._pytree.tree_leaves(outs or result)
        return [leaf.numpy() if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]

    return run


def _for_torch(entry: Any, value: Any) -> Any:
    if isinstance(value, list):
        return [_for_torch(entry, item) for item in value]
    if isinstance(value, np.ndarray):
        tensor = torch.from_numpy(value.copy())
        return tensor.new_empty(0) if entry.is_out else tensor
    if value is not None and "ScalarType" in str(entry.real_type):
        return getattr(torch, DTYPES[value])
    return None if entry.name in _LAYOUT_ARGUMENTS else value
