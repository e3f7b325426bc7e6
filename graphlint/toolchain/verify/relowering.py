"""One delegate on the TOSA reference model, whole or in part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch

from ...analysis.history import Steps
from ...analysis.state import constants
from ...errors import Declined, first_line
from ...ir.mirror import Mirror, Node
from ...rewrite.editor import Editor
from ...tosa import reference
from ...tosa.ops import dims
from ..fx.execution import Inputs
from ..fx.reader import mirror_of
from ..fx.rebuilding import rebuilt
from ..session import Session
from .expectation import expectation


def run_tosa(
    session: Session, tosa: Mirror, args: Sequence[Any], results: Sequence[Any]
) -> list[Any]:
    """Bind by position and copy bytes, as the runtime does: shapes are never compared."""
    given = []
    for node, value in zip(tosa.user_inputs, args):
        stored = value.permute(value.dim_order()).contiguous().numpy()
        if stored.nbytes != node.bytes:
            raise ValueError(
                f"the delegate takes {node.type} where the call passes {stored.nbytes} bytes"
            )
        given.append(np.frombuffer(stored.tobytes(), node.dtype).reshape(dims(node)))
    (outputs,) = reference.run(tosa, [given], session.worker)
    if outputs is None:
        raise Declined("TOSA leaves the result undefined for these inputs")
    return [_as_tensor(output, fake) for output, fake in zip(outputs, results)]


def _as_tensor(output: Any, fake: Any) -> Any:
    result = torch.empty_strided(tuple(fake.shape), tuple(fake.stride()), dtype=fake.dtype)
    stored = result.permute(result.dim_order())
    if output.size != result.numel():
        raise ValueError(
            f"the delegate gives {output.size} elements where the call takes {result.numel()}"
        )
    stored.copy_(torch.from_numpy(output.copy()).reshape(stored.shape))
    return result


@dataclass
class Relowering:
    """One delegate, with the means to take it, or a part of it, through Arm's passes again."""

    session: Session
    source: Mirror
    lower: Callable[[Any], Mirror]
    replay: Callable[[Mirror], Steps]
    #: The shortest beginning that `first_divergence` saw go wrong.
    diverging: Mirror | None = None

    def difference(
        self, source: Mirror, tosa: Mirror, calls: Sequence[Inputs] | None
    ) -> str | None:
        expected = expectation(source, calls)
        fakes = [source[value.name].origin.meta["val"] for value in source.outputs]
        # Some releases drop the inputs that nothing reads, and some keep them.
        read = [bool(source.users(n)) or n.name in tosa.by_name for n in source.user_inputs]
        try:
            given = [list(compress(call.values(), read)) for call in expected.calls]
            got = [run_tosa(self.session, tosa, inputs, fakes) for inputs in given]
        except ValueError as error:
            return str(error)
        return expected.difference(got)

    def first_divergence(self, calls: Sequence[Inputs]) -> Node | None:
        """Lower ever shorter beginnings of the delegate, until the one that ends at the fault."""
        fixed = constants(self.source)
        cuts = [n for n in self.source.nodes if n.op == "quantize" and n.name not in fixed]
        cuts = cuts or [
            n for n in self.source.nodes if n.inputs and n.shape and n.name not in fixed
        ]
        low, high = 0, len(cuts) - 1
        while low < high:
            middle = (low + high) // 2
            self.session.progress(f"narrowing the mismatch down to {high - low + 1} operators")
            low, high = (
                (low, middle) if self._diverges(cuts[: middle + 1], calls) else (middle + 1, high)
            )
        if not cuts:
            return None
        return self.source.operand(cuts[low]) if cuts[low].op == "quantize" else cuts[low]

    def _diverges(self, cuts: Sequence[Node], calls: Sequence[Inputs]) -> bool:
        try:
            part = mirror_of(rebuilt(_beginning(self.source, cuts)), "delegate")
            differs = self.difference(part, self.lower(part.origin), calls)
            self.diverging = part if differs else self.diverging
            return differs is not None
        except Exception:
            return False

    def without(self, backend_pass: str) -> Mirror:
        """Leave a pass out, and hold the result to the source program."""
        self.session.watcher.skipped = frozenset([backend_pass])
        try:
            mended = self.lower(self.source.origin)
        except Exception as error:
            raise Declined(f"the lowering needs {backend_pass}: {first_line(error)}") from error
        finally:
            self.session.watcher.skipped = frozenset()
        if self.difference(self.source, mended, None):
            raise Declined(f"the result is wrong without {backend_pass} too")
        return mended


class Lowered(NamedTuple):
    """The TOSA graph behind a compiled blob, and the delegate behind that."""

    tosa: Mirror
    delegate: Relowering


def _beginning(source: Mirror, cuts: Sequence[Node]) -> Mirror:
    """The program up to the last cut, returning every cut that no later one depends on."""
    reached: set[str] = set()
    ends = []
    names = {node.name for node in cuts}
    for node in reversed(source.nodes):
        if node.name in names and node.name not in reached:
            ends.append(node)
        if node.name in names or node.name in reached:
            reached.update(node.inputs)
    editor = Editor(source)
    editor.reorder_outputs([len(source.outputs) - 1] * len(ends))
    for slot, node in enumerate(ends):
        editor.set_output(slot, node)
    return editor.finish()
