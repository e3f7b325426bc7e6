"""Every function of another project that graphlint hooks into.

Unless a comment says otherwise, each is in ExecuTorch 1.1 to 1.6, and in the torchao, torch and Vela
that those come with.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from torch.export import ExportedProgram

from .arm import ARM
from .patching import Hook, intercepted, locate


class Hooked(NamedTuple):
    path: str
    #: What goes unchecked in an installation that lacks it.
    covers: str | None = None
    #: The type of first argument that selects the function, where several share a name.
    for_type: type | None = None

    @property
    def function(self) -> Any:
        """Without its decorators, or None if this installation lacks it."""
        return locate(self.path, self.for_type)


_EXIR, _TORCHAO = "executorch.exir", "torchao.quantization.pt2e"
_PROGRAM, _LOWERED = f"{_EXIR}.program._program", f"{_EXIR}.lowered_backend_module"
CORTEX_M = "executorch.backends.cortex_m.passes.cortex_m_pass_manager"

# What a user's script calls.
PREPARE = Hooked(f"{_TORCHAO}.quantize_pt2e:prepare_pt2e", "quantization")
PREPARE_QAT = Hooked(f"{_TORCHAO}.quantize_pt2e:prepare_qat_pt2e", "quantization")
CONVERT = Hooked(f"{_TORCHAO}.quantize_pt2e:convert_pt2e", "quantization")
TO_EVAL = Hooked(f"{_TORCHAO}.export_utils:_move_exported_model_to_eval")
TO_TRAIN = Hooked(f"{_TORCHAO}.export_utils:_move_exported_model_to_train")
TO_EDGE = Hooked(f"{_PROGRAM}:to_edge", "export")
TO_EDGE_AND_LOWER = Hooked(f"{_PROGRAM}:to_edge_transform_and_lower", "export")
TRANSFORM = Hooked(f"{_PROGRAM}:EdgeProgramManager.transform", "edge")
TO_BACKEND = Hooked(f"{_PROGRAM}:EdgeProgramManager.to_backend", "edge")
PROGRAM_TO_BACKEND = Hooked(f"{_EXIR}.backend.backend_api:to_backend", None, ExportedProgram)
WHOLE_TO_BACKEND = Hooked(f"{_EXIR}.backend.backend_api:to_backend", None, str)
TO_EXECUTORCH = Hooked(f"{_PROGRAM}:EdgeProgramManager.to_executorch", "runtime")

# What those call in turn.
FIRST_EDGE = Hooked(f"{_PROGRAM}:_gen_edge_manager_for_partitioners")
GRAPH_PASSES = Hooked("torch.fx.passes.infra.pass_manager:PassManager.__call__", "blame")
#: In ExecuTorch 1.5 and 1.6, and not in 1.1.
PROGRAM_PASSES = Hooked(f"{_EXIR}.pass_manager:ExportedProgramPassManager.__call__")
PARTITION = Hooked(f"{_EXIR}.backend.partitioner:Partitioner.__call__", "partition")
REJECT = Hooked(f"{_EXIR}.backend.utils:WhyNoPartitionReporter.report_reject")
#: XNNPACK's partitioner only logs its reasons.
LOG_REJECTION = Hooked(f"{_EXIR}.backend.utils:WhyNoPartition.__call__")
SIGNATURE = Hooked(f"{_LOWERED}:_get_new_signature", "delegate")
CUT_OUT = Hooked(f"{_LOWERED}:create_exported_program_from_submodule", "delegate")
#: From ExecuTorch 1.3 on, this puts a partition's mutations before its other outputs.
ARRANGE_OUTPUTS = Hooked(f"{_LOWERED}:arrange_graph_outputs")
ARM_PASSES = Hooked(f"{ARM}._passes.arm_pass_manager:ArmPassManager.transform_to_backend_pipeline", "tosa")  # fmt: skip
TO_TOSA = Hooked(f"{ARM}.tosa.backend:TOSABackend._preprocess", "tosa")
TO_ETHOS_U = Hooked(f"{ARM}.ethosu.backend:EthosUBackend.preprocess", "vela")
VELA = Hooked("ethosu.vela.vela:main", "vela")
#: ExecuTorch 1.6.
CORTEX_M_PASS = Hooked(f"{CORTEX_M}:_CortexMLoweringPass.call")
PLAN_BRANCH = Hooked(f"{_EXIR}.memory_planning:_handle_submodule")
EMIT = Hooked(f"{_EXIR}.emit._emit_program:emit_program")


def missing() -> dict[str, str]:
    """What goes unchecked in this installation, and why."""
    needed = (value for value in globals().values() if isinstance(value, Hooked) and value.covers)
    return {str(h.covers): f"this installation has no {h.path}" for h in needed if not h.function}


@contextmanager
def installed(
    hooks: Mapping[Hooked, Hook], on_other_thread: Callable[[], None] = lambda: None
) -> Iterator[None]:
    with ExitStack() as stack:
        for hooked, hook in hooks.items():
            if function := hooked.function:
                stack.enter_context(intercepted(function, hook, on_other_thread))
        yield
