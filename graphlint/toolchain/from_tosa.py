"""A `.tosa` file on the rest of its way: through the rules, and through Vela into a `.pte`."""

from __future__ import annotations

import torch

from ..engine.figures import note_prices
from ..errors import GraphlintError
from ..formats.tosa_writer import tosa_bytes
from ..ir.mirror import Mirror
from ..tosa.ops import dims
from . import arm
from .session import Session


def examined(mirror: Mirror, session: Session) -> Mirror:
    oracle = session.oracle(arm.vela_flags(arm.specs_of(arm.partitioner(session.settings))))
    assert oracle
    session.stage = "tosa"
    session.progress("checking the TOSA graph")
    context = session.context(for_npu=True, oracle=oracle)
    outcome = session.examine(mirror, context, session.prove_tosa)
    note_prices(session.report, outcome, oracle)
    return outcome.mirror


class _Interface(torch.nn.Module):
    """Stands for the graph, of which a `.pte` needs only the inputs' and outputs' types."""

    def __init__(self, mirror: Mirror) -> None:
        super().__init__()
        self.results = [(dims(node), getattr(torch, node.dtype or "")) for *_, node in mirror.slots]

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [torch.zeros(shape, dtype=dtype) for shape, dtype in self.results]


def as_program(mirror: Mirror, session: Session) -> bytes:
    """One method with one delegate. Vela has compiled these very bytes before, so it will not crash."""
    from executorch.backends.arm.arm_vela import vela_compile
    from executorch.exir import to_edge
    from executorch.exir.lowered_backend_module import LoweredBackendModule

    ends = *mirror.user_inputs, *(node for *_, node in mirror.slots)
    if odd := next((n for n in ends if not hasattr(torch, n.dtype or "")), None):
        raise GraphlintError(f"{session.report.path}: a .pte cannot take or return {odd.type}")
    partitioner = arm.partitioner(session.settings)
    flags = [*(arm.vela_flags(arm.specs_of(partitioner)) or ()), *mirror.vela_options]
    blob = vela_compile(tosa_bytes(mirror), flags)
    inputs = tuple(
        torch.zeros(dims(n), dtype=getattr(torch, n.dtype or "")) for n in mirror.user_inputs
    )
    interface = to_edge(torch.export.export(_Interface(mirror), inputs)).exported_program()
    backend, specs = partitioner.delegation_spec
    lowered = LoweredBackendModule(
        interface, backend, getattr(blob, "processed_bytes", blob), specs
    )
    return bytes(lowered.buffer())
