"""Checking a delegate whose inner tensors are hidden, by compiling it again with them as outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ...analysis.quantization import grid_of, is_quantized
from ...analysis.state import constants, mutated
from ...compat.edge import to_backend
from ...compat.patching import raised_by_toolchain, unhooked
from ...errors import Declined, RuntimeFailed
from ...formats.pte_writer import Compiled
from ...ir.call import Call
from ...ir.mirror import Mirror, Node
from ...ir.sizes import static
from ...runtime.host import running
from ...runtime.values import Tensor, Values, blank
from ..fx.cutting import with_ends
from ..fx.execution import as_array
from .comparison import Comparison
from .programs import Differs, Trace, is_border

Twin = Callable[[Call], dict[str, Any]]


@dataclass
class OpaqueDelegate:
    """The outputs that count are those of the delegate that ships. Its twin only shows the way."""

    module: Any
    source: Mirror
    _twins: dict[bool, Twin] = field(default_factory=dict)

    def followed(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The delegate's outputs, once they are known to be its source's. Raises Differs."""
        if mutated(self.source):
            raise Declined("a delegate keeps state of its own")
        results = list(map(_as_torch, outputs))

        def traces(calls: Sequence[Call], floats: bool) -> Iterator[Trace]:
            try:
                if floats not in self._twins:
                    self._twins[floats] = self._twin(floats)
                values = self._twins[floats](calls[0])
            except Exception as error:
                if not (isinstance(error, RuntimeFailed) or raised_by_toolchain(error)):
                    raise
                # The outputs are still compared, within the noise of the roundings that are not seen.
                self._twins[floats], values = lambda _: {}, {}
            yield Trace(results, values)

        Comparison(self.source, traces).require_alike([list(map(_as_torch, inputs))])
        return results

    def require_alike(self, calls: Sequence[Call]) -> None:
        """The delegate on its own, before there is a `.pte`."""
        if any(static(node.shape) is None for node in self.source.user_inputs):
            return
        run = _runner(self.module, self.source, [])
        for call in calls:
            try:
                self.followed(call, run(call))
            except Differs as differs:
                differs.mismatch = replace(differs.mismatch, graph=self.source)
                raise
            except RuntimeFailed as error:
                raise Differs(f"a delegate cannot run: {error}") from error

    def _twin(self, floats: bool) -> Twin:
        source = self.source
        hidden = source.by_name.keys() - source.returned - constants(source)
        borders = [n for n in source.nodes if n.name in hidden and _can_be_seen(source, n, floats)]
        if not borders:
            return lambda _: {}
        ends = *(node for *_, node in source.slots), *borders
        with unhooked():
            program = with_ends(source, ends)
            lowered = to_backend(self.module.backend_id, program, self.module.compile_specs)
        run = _runner(lowered, source, borders)
        # A back end may choose a dynamic scale in another way, so such a tensor may differ.
        names = [
            n.name if grid_of(n) and n in borders else f"value {i}" for i, n in enumerate(ends)
        ]
        return lambda call: dict(zip(names, map(_as_torch, run(call))))


def _runner(lowered: Any, source: Mirror, borders: Sequence[Node]) -> Callable[[Call], list[Any]]:
    store, specs = (
        lowered.named_data_store_output,
        {s.key: s.value for s in lowered.compile_specs},
    )
    named = {k: store.buffers[e.buffer_index] for k, e in store.pte_data.items()} if store else {}
    call = running(Compiled(lowered.backend_id, specs, bytes(lowered.processed_bytes), named))
    ends = *source.user_inputs, *(node for *_, node in source.slots), *borders

    def run(inputs: Call) -> list[Any]:
        values = Values(map(_blank, ends))
        for index, value in enumerate(inputs):
            values.assign(index, as_array(value))
        call(values, range(len(ends)), range(len(inputs), len(ends)))
        return [tensor.array for tensor in values[len(inputs) :]]

    return run


def _can_be_seen(graph: Mirror, node: Node, floats: bool) -> bool:
    """A quantized delegate has no float tensors."""
    is_real = node.op == "quantize" or not is_quantized(graph)
    return is_real and is_border(node, floats) and static(node.shape) is not None


def _blank(node: Node) -> Tensor:
    shape, dtype = static(node.shape) or (), np.dtype(node.dtype)
    order = node.dim_order or tuple(range(len(shape)))
    return Tensor(blank(node.bytes), dtype, shape, shape, order, is_dynamic=False)


def _as_torch(array: Any) -> Any:
    return array if isinstance(array, torch.Tensor) else torch.from_numpy(array.copy())
