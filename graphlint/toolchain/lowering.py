"""The lowering that graphlint's own commands run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping

from torch.export import ExportedProgram

from ..analysis.state import mutated_buffers
from ..backend import for_target
from ..compat.arm import without_paths
from ..compat.programs import delegates_in
from ..reports.report import LintError
from .fx.proof import identical
from .fx.reader import mirror_of
from .fx.sharing import are_one_model
from .guard.guarding import guarding
from .interface import scale_methods
from .quantization import NamedCall, quantized
from .session import Session


def lower(
    programs: Mapping[str, ExportedProgram],
    session: Session,
    calibration: Iterable[NamedCall] | None = None,
) -> bytes | None:
    """The `.pte` for the session's target, or None at an error. With `calibration`, it quantizes first."""
    from executorch.exir import (
        EdgeCompileConfig,
        ExecutorchBackendConfig,
        to_edge_transform_and_lower,
    )

    # Q/DQ nodes that stay on the CPU need out variants, which this import registers.
    with contextlib.suppress(ImportError):
        import executorch.kernels.quantized  # noqa: F401
    _tie_state(programs)
    session.records_interface = True
    settings, backend = session.settings, for_target(session.settings.target)
    with contextlib.suppress(LintError), guarding(session):
        if calibration is not None:
            programs = quantized(programs, calibration, lambda: backend.quantizer(settings))
        edge = to_edge_transform_and_lower(
            dict(programs),
            transform_passes=backend.passes(settings, list(programs.values())) or None,
            partitioner={name: backend.partitioners(settings) for name in programs},
            compile_config=backend.edge_config() or EdgeCompileConfig(_check_ir_validity=False),
        )
        for program in edge._edge_programs.values():
            for module in delegates_in(program):
                module._compile_specs = without_paths(module.compile_specs)
        edge._config_methods = scale_methods(session.interfaces(edge._edge_programs)) or None
        config = ExecutorchBackendConfig(emit_mutable_buffer_names=True)
        return bytes(edge.to_executorch(config).buffer)
    return None


def _tie_state(programs: Mapping[str, ExportedProgram]) -> None:
    """A file does not say which tensors were one. In one model, equal state of one name is."""
    graphs = list(map(mirror_of, programs.values()))
    for target in {target for graph in graphs for target in mutated_buffers(graph)}:
        having = [graph for graph in graphs if target in graph.by_target]
        parts = (part for g in having for part in (g.origin.state_dict, g.origin.constants))
        first, *others = (part for part in parts if target in part)
        for held in others if are_one_model(having) else ():
            held[target] = first[target] if identical(first[target], held[target]) else held[target]
