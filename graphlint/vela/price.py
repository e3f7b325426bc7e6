"""What Vela says of a graph: its estimate, and what it has compiled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..ethosu.counts import Counts, count
from ..ethosu.decoder import decode
from ..ethosu.isa import BadStream, NotModelled
from ..findings import Estimate
from ..ir.delegate import Blob, BlobTensor
from ..ir.mirror import Mirror, Node
from ..target import weights_lie_in_sram

_MOVING = ("Transpose", "MemoryCopy", "Concat", "Slice", "Pad", "Reshape", "Tile", "Reverse")
Row = dict[str, str]


@dataclass(frozen=True)
class Price:
    """`by_node` holds the cycles of the layers that each TOSA operator became."""

    estimate: Estimate
    by_node: Mapping[str, int]
    cpu_operators: int
    #: All of the blob but its weights, which a search would otherwise hold many times over.
    layout: Blob
    weights: Any = field(compare=False)
    #: The SRAM in use at each layer, in the order in which they run.
    timeline: Sequence[tuple[str, int]] = ()
    hertz: float = 0.0
    #: Otherwise the scratch lies in external memory, and Vela's SRAM is a cache.
    scratch_in_sram: bool = True
    weights_in_sram: bool = False
    #: The other arrays of Vela's output, and what it has printed.
    compiled: Mapping[str, Any] = field(default_factory=dict, compare=False)
    printed: str = field(default="", compare=False)
    #: For a price that has no command stream.
    summed_counts: Counts | None = None

    @property
    def blob(self) -> Blob:
        return replace(self.layout, weights=np.asarray(self.weights).tobytes())

    @property
    def sram(self) -> int:
        """All of the delegate that lies in SRAM."""
        state = self.layout.persistent * self.scratch_in_sram
        return self.estimate.sram + state + int(self.weights.size) * self.weights_in_sram

    @cached_property
    def counts(self) -> Counts | None:
        if not self.layout.commands:
            return self.summed_counts
        try:
            return count(decode(self.layout.commands))
        except (BadStream, NotModelled):
            return None

    @property
    def inputs(self) -> list[int]:
        return [tensor.size for tensor in self.layout.inputs]

    @property
    def outputs(self) -> list[int]:
        return [tensor.size for tensor in self.layout.outputs]

    def of(self, nodes: Iterable[Node]) -> int:
        return sum(self.by_node.get(node.name, 0) for node in nodes)


def price_from(
    mirror: Mirror,
    flags: Sequence[str],
    summary: Row,
    compiled: Any,
    layers: list[Row],
    operators: list[Row],
    places: list[int | str],
) -> Price:
    names = [mirror.nodes[place].name if isinstance(place, int) else place for place in places]
    origins = {row["id"]: row for row in operators}
    by_node: Counter[str] = Counter()
    moving, timeline = 0, []
    for layer in layers:
        origin, cycles = origins.get(layer["source_id"], {}), _whole(layer["op_cycles"])
        index = int(origin.get("ext_key", -1))
        name = names[index] if 0 <= index < len(names) else layer["name"]
        by_node[name] += cycles
        timeline.append((name, _whole(layer.get("staging_usage") or "0")))
        copies = name in mirror.by_name and mirror[name].marks.only_moves
        moving += cycles if copies or origin.get("operator") in _MOVING else 0
    blob, weights = _blob(compiled), compiled["weight_data"]
    flash = weights.size + len(blob.commands)
    estimate = Estimate(_whole(summary["cycles_total"]), _used(summary, "sram"), flash, moving)
    on_cpu = sum(layer["operator"] == "Passthrough" for layer in layers)
    return Price(
        estimate, by_node, on_cpu, blob, weights, timeline, float(summary["core_clock"]),
        summary["feature_map_storage_area"] == "SRAM",
        summary["weights_storage_area"] == "SRAM" or weights_lie_in_sram(flags),
        {key: array for key, array in compiled.items() if key != "weight_data"}, summary["printed"],
    )  # fmt: skip


def _blob(compiled: Mapping[str, Any]) -> Blob:
    """Vela's raw output, as ExecuTorch would pack it."""

    def tensors(side: str) -> tuple[BlobTensor, ...]:
        rows = zip(*(compiled.get(f"{side}_{key}", ()) for key in ("shape", "elem_size", "offset")))
        return tuple(BlobTensor(tuple(map(int, shape)), int(w), int(at)) for shape, w, at in rows)

    state = bytearray(max((t.offset + t.size for t in tensors("variable")), default=0))
    for tensor, data in zip(tensors("variable"), compiled.get("variable_data", ())):
        state[tensor.offset : tensor.offset + len(data)] = bytes(data)
    return Blob(
        tensors("input"), tensors("output"), int(compiled["scratch_shape"][0]), None,
        compiled["cmd_data"].tobytes(), b"",
        -(-len(state) // 16) * 16, bytes(state),
    )  # fmt: skip


def _used(summary: Row, memory: str) -> int:
    return round(float(summary.get(f"{memory}_memory_used") or 0) * 1024)


def _whole(text: str) -> int:
    return int(float(text))
