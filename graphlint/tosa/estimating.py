"""A TOSA graph on fingerprints, with the real arithmetic that each rescale stands for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..integers.estimates import Run, exact
from ..integers.fingerprints import fields, widened
from ..integers.primitives import Values, in_bits
from ..integers.requantizing import Requantizings
from ..ir.mirror import Constant, Mirror, Node
from ..ir.operators import DATA_MOVEMENT
from .interpreter import interpret
from .ops import array, constant

_WIDE = "int32", "int48"
_SUMS = "matmul", "reduce_sum", "resize"
_WIDENING = "rescale", "matmul", "avg_pool2d"


class Estimation:
    def __init__(self, mirror: Mirror, requantizings: Requantizings) -> None:
        self.mirror, self._run = mirror.with_nodes(_on_stored_values), Run(requantizings)
        #: The steps of quantized arithmetic whose bounds do not rule out an overflow.
        self.doubts: dict[Node, str] = {}
        #: For each operator of the source that passes have kept track of, cores of its results.
        self.witnesses: dict[str, list[int]] = {}
        #: For each constant table, cores of what it looks up.
        self.looked_up: dict[Constant, list[int]] = {}
        self._accumulators: set[str] = set()

    def tensors(self, inputs: Sequence[Values]) -> Iterator[tuple[Node, Values]]:
        """The fingerprints of each narrow tensor and of each output."""
        estimates = list(map(self._run.estimate, inputs))
        for node, values in interpret(self.mirror, estimates, self._adjusted):
            if node.dtype not in _WIDE or node.name in self.mirror.returned:
                values = exact(values)
                if node.op == "rescale" and node.marks.lineage:
                    self.witnesses.setdefault(node.marks.lineage, []).append(
                        fields(values)[0].flat[0]
                    )
                for reader in self.mirror.users(node):
                    if reader.op == "table" and isinstance(table := reader.args["table"], Constant):
                        self.looked_up.setdefault(table, []).append(fields(values)[0].flat[0])
                yield node, values

    def _adjusted(self, node: Node, values: Values) -> Values:
        doubts, self._run.doubts = self._run.doubts, []
        is_widening = node.op in _WIDENING or "bias" in node.args
        if not is_widening and self._accumulators.isdisjoint(node.inputs):
            # An index or an int32 of the model's own is out of range in torch too.
            own = exact(values)
            return self._run.estimate(in_bits(own, 32) if node.dtype == "int32" else own)
        if doubts:
            self.doubts[node] = doubts[0]
        if node.dtype in _WIDE:
            self._accumulators.add(node.name)
        # A bias is a term of its sum, and so is held to the last unit.
        if "bias" in node.args or (node.op in _SUMS and node.dtype in _WIDE):
            return self._run.estimate(widened(exact(values)))
        is_final = node.dtype not in _WIDE or self._stands_for_int16(node)
        return self._run.estimate(exact(values)) if is_final else values

    def _stands_for_int16(self, node: Node) -> bool:
        """A sum of 48 bits may go on in int32: in its own steps, or straight into an addition."""
        is_long = node.op == "rescale" and self.mirror.operand(node).dtype == "int48"
        return is_long and not self._is_only_added(node)

    def _is_only_added(self, node: Node) -> bool:
        return all(
            user.op in ("add", "sub") or (user.op in DATA_MOVEMENT and self._is_only_added(user))
            for user in self.mirror.users(node)
        )


def _on_stored_values(node: Node) -> Node:
    """An average is as near to the real one with any zero point, and Arm's passes leave stale ones."""
    if node.target != "tosa.AVG_POOL2D":
        return node
    before, after = (array(node.args[key]) for key in ("input_zp", "output_zp"))
    zero_points = dict.fromkeys(("input_zp", "output_zp"), constant(before * 0))
    return replace(node, args={**node.args, **zero_points}) if before == after else node
