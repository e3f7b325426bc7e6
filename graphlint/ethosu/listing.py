"""A stream as one line for each operation."""

from __future__ import annotations

from collections.abc import Iterator

from .decoder import Stream
from .memory import region_name
from .operations import FeatureMap, Kernel, Span, Transfer


def listing(stream: Stream) -> Iterator[str]:
    for number, operation in enumerate(stream.work):
        description = (
            _transfer(operation) if isinstance(operation, Transfer) else _kernel(operation)
        )
        yield f"{number:>4}  {operation.name:<17} {description}"


def outline(operation: Kernel | Transfer) -> str:
    """What an operation does, without its addresses."""
    if isinstance(operation, Transfer):
        return operation.name
    taps = "{}x{} ".format(*operation.window.taps) * (operation.window.taps != (1, 1))
    depth = f"of {operation.inputs[0].shape[2]} channels " if operation.kind == "conv" else ""
    return f"{operation.name} {taps}{depth}to {list(operation.shape)}"


def _at(span: Span) -> str:
    return f"{region_name(span.region)}+{span.base:#x}"


def _transfer(transfer: Transfer) -> str:
    moved = transfer.destination if transfer.gathers else transfer.source
    how = f", by indices at {_at(transfer.indices)}" if transfer.indices else ""
    return f"{moved.size:,} bytes {_at(transfer.source)} -> {_at(transfer.destination)}{how}"


def _tensor(tensor: FeatureMap | None) -> str:
    if tensor is None:
        return "accumulators"
    if tensor.scalar is not None:
        return str(tensor.scalar)
    place = f"chain {tensor.region}" if tensor.chained else "".join(map(_at, tensor.spans[:1]))
    return f"{'u' * (tensor.dtype[0] == 'u')}int{8 * tensor.width}{list(tensor.shape)} {place}"


def _kernel(kernel: Kernel) -> str:
    window = kernel.window
    pairs = {"kernel": window.taps, "stride": window.stride, "dilation": window.dilation}
    details = [f"{name} {y}x{x}" for name, (y, x) in pairs.items() if (y, x) != (1, 1)]
    flags = {
        "padded": any(map(any, window.padding)), "upscaled": window.upscale, "table": kernel.table,
        "transposed": kernel.order != (0, 1, 2), "reversed": kernel.reversed_axis is not None,
    }  # fmt: skip
    details += [name for name, is_set in flags.items() if is_set]
    tensors = f"{', '.join(map(_tensor, kernel.maps))} -> {_tensor(kernel.output)}"
    return f"{tensors}  ({', '.join(details)})" if details else tensors
