"""Following a delegate whose inside cannot be seen, by compiling it again with more outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export.graph_signature import OutputKind, OutputSpec, TensorArgument

from ...analysis.state import constants, mutated
from ...errors import Declined, GraphlintError
from ...formats.pte_file import PteFile
from ...ir.mirror import Mirror
from ...runtime.host import Host
from ...runtime.method import Method
from ...runtime.program import Program
from ..fx.execution import as_array
from ..fx.inputs import Call
from ..fx.programs import backup, with_own_weights
from ..fx.reader import mirror_of
from ..patching import unhooked
from .following import Comparison
from .programs import Trace, is_border


@dataclass
class Opened:
    """The outputs that count are those of the delegate that ships. Its twin only shows the way."""

    module: Any
    source: Mirror
    host: Host
    _twins: dict[bool, Method | None] = field(default_factory=dict)

    def followed(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The delegate's outputs, once they are known to be its source's. Raises Differs."""
        if mutated(self.source):
            raise Declined("a delegate keeps state of its own")
        results = list(map(_as_torch, outputs))

        def traces(calls: Sequence[Call], floats: bool) -> Iterator[Trace]:
            if floats not in self._twins:
                self._twins[floats] = self._twin(floats)
            twin = self._twins[floats]
            values = twin.run(list(map(as_array, calls[0]))) if twin else []
            yield Trace(results, {f"value {i}": _as_torch(v) for i, v in enumerate(values)})

        Comparison(self.source, traces).require_alike([list(map(_as_torch, inputs))])
        return results

    def _twin(self, floats: bool) -> Method | None:
        """None where there is nothing more to see, or the back end will not show it."""
        from executorch.exir.backend.backend_api import to_backend

        source = self.source
        hidden = source.by_name.keys() - source.returned - constants(source)
        borders = [n.name for n in source.nodes if n.name in hidden and is_border(n, floats)]
        if not borders:
            return None
        program = with_own_weights(backup(source.origin))
        twins = {a.name: b.origin for a, b in zip(source.nodes, mirror_of(program).nodes)}
        output = program.graph.output_node()
        output.args = ((*output.args[0], *(twins[name] for name in borders)),)
        output.meta.pop("val", None)
        program.graph_signature.output_specs += [
            OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(twins[name].name), None)
            for name in borders
        ]
        program.graph_module.recompile()
        try:
            with unhooked():
                lowered = to_backend(self.module.backend_id, program, self.module.compile_specs)
                file = PteFile(bytes(lowered.buffer()))
        except GraphlintError:
            raise
        except Exception:
            # The outputs are still compared, within the noise of the roundings that are not seen.
            return None
        return Program(file, self.host).method("forward")


def _as_torch(array: Any) -> Any:
    return torch.from_numpy(array.copy())
