"""The guard: which functions it attaches to, and what it cannot cover where one is missing."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch.export import ExportedProgram

from ...compat.patching import (
    Attachment,
    Hook,
    bound,
    intercepted,
    locate,
    raised_by_toolchain,
    unhooked,
)
from ...compat.speedups import speedups_on
from ...errors import GraphlintError, first_line
from ...ir.mirror import Mirror
from ...reports.report import LintError
from ...rules import Event
from ...rules.failures import Unexplained
from ...rules.services import LoweredForCore
from ..backends.arm_hooks import ArmHooks
from ..session import Session
from ..verify.links import LoweringLinks
from . import crashes
from .emitting_hooks import EmittingHooks
from .partition_hooks import PartitionHooks
from .program_hooks import ProgramHooks
from .quantizer_hooks import QuantizerHooks
from .retreat import Retreat

_ACTIVE = threading.Lock()
_PROGRAM = "executorch.exir.program._program"
_MODES = "torchao.quantization.pt2e.export_utils"
_QUANTIZE = "torchao.quantization.pt2e.quantize_pt2e"


def _attachments(session: Session, programs: ProgramHooks) -> list[Attachment]:
    partitions = PartitionHooks(session, programs)
    emitting = EmittingHooks(session, programs.links)
    lowered = "executorch.exir.lowered_backend_module"
    manager = session.watcher.run_manager
    quantizer = QuantizerHooks(session, programs.links)
    quantizing: dict[str, Hook] = {
        "prepare_pt2e": partial(quantizer.prepare, Event.QUANTIZING),
        "prepare_qat_pt2e": partial(quantizer.prepare, Event.TRAINING),
        "convert_pt2e": quantizer.convert,
    }
    return [
        *(
            Attachment(f"{_QUANTIZE}:{name}", hook, "quantization", True, repeatable=False)
            for name, hook in quantizing.items()
        ),
        *(
            Attachment(f"{_MODES}:_move_exported_model_to_{mode}", quantizer.switch_mode, None)
            for mode in ("eval", "train")
        ),
        Attachment(
            "executorch.exir.backend.backend_api:to_backend",
            partitions.to_backend_function,
            None,
            True,
            for_type=ExportedProgram,
        ),
        Attachment(f"{_PROGRAM}:to_edge", programs.to_edge, "export", True, nests=False),
        Attachment(f"{_PROGRAM}:to_edge_transform_and_lower", programs.to_edge, "export", True),
        Attachment(f"{_PROGRAM}:EdgeProgramManager.transform", programs.transform, "edge", True),
        Attachment(
            f"{_PROGRAM}:EdgeProgramManager.to_backend", partitions.to_backend, "edge", True
        ),
        Attachment(
            f"{_PROGRAM}:EdgeProgramManager.to_executorch", emitting.to_executorch, "runtime", True
        ),
        Attachment(
            "executorch.exir.backend.partitioner:Partitioner.__call__",
            partitions.partition,
            "partition",
        ),
        Attachment(
            "executorch.exir.backend.utils:WhyNoPartitionReporter.report_reject",
            partitions.reject,
            None,
        ),
        Attachment(f"{lowered}:_get_new_signature", partitions.note_signature, "delegate"),
        Attachment(
            f"{lowered}:create_exported_program_from_submodule", partitions.cut_out, "delegate"
        ),
        Attachment("torch.fx.passes.infra.pass_manager:PassManager.__call__", manager, "blame"),
        Attachment(
            "executorch.exir.pass_manager:ExportedProgramPassManager.__call__", manager, None
        ),
        *ArmHooks(session, programs.links.lowerings).attachments(),
        *_cortex_m(session),
    ]


def _cortex_m(session: Session) -> list[Attachment]:
    def note_core(original: Any, passes: Any, *args: Any, **kwargs: Any) -> Any:
        session.core = LoweredForCore(passes.target_config.backend.name == "MVE")
        return original(passes, *args, **kwargs)

    module = "executorch.backends.cortex_m.passes.cortex_m_pass_manager"
    is_used = module in sys.modules or session.settings.target == "cortex-m"
    return [Attachment(f"{module}:_CortexMLoweringPass.call", note_core, None)] * is_used


@contextmanager
def guarding(session: Session) -> Iterator[None]:
    if not _ACTIVE.acquire(blocking=False):
        raise GraphlintError(
            "a graphlint guard is active already; guards cannot be nested or run in parallel"
        )
    with ExitStack() as stack:
        stack.callback(_ACTIVE.release)
        stack.enter_context(speedups_on())
        programs = ProgramHooks(session)
        dispatch = _Dispatch(session, programs.links)
        session.report._unfinished = 0
        for attachment in _attachments(session, programs):
            if function := locate(attachment.path, attachment.for_type):
                stack.enter_context(intercepted(function, partial(dispatch, attachment)))
            elif attachment.covers:
                session.report.unchecked[attachment.covers] = (
                    f"this installation has no {attachment.path}"
                )
        yield
        session.stop_at_errors()


def _edge_programs(value: Any) -> dict[str, Any]:
    if isinstance(value, ExportedProgram):
        return {"forward": value} if value.dialect == "EDGE" else {}
    return getattr(value, "_edge_programs", {})


class _Dispatch:
    """Hooks serve the thread that opened the guard, and turn the toolchain's exceptions into findings."""

    def __init__(self, session: Session, links: LoweringLinks) -> None:
        self.session, self.links = session, links
        self.thread = threading.get_ident()
        self.inside_entry = False
        self.retreat = Retreat(session)

    def __call__(
        self, attachment: Attachment, original: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if threading.get_ident() != self.thread:
            if attachment.entry:
                self.session.report.unchecked["other threads"] = (
                    "a guard covers only the thread that opened it"
                )
            return original(*args, **kwargs)
        if self.inside_entry and not attachment.nests:
            # XNNPACK converts small programs of its own, as patterns to look for.
            with unhooked():
                return original(*args, **kwargs)
        if not attachment.entry or self.inside_entry:
            return attachment.hook(original, *args, **kwargs)
        # Wrong arguments are the script's own TypeError.
        bound(original, args, kwargs)
        entry = partial(self.enter, partial(attachment.hook, original))
        if attachment.repeatable and self.session.settings.fix:
            return self.retreat.call(entry, args, kwargs)
        return entry(*args, **kwargs)

    def enter(self, hook: Hook, /, *args: Any, **kwargs: Any) -> Any:
        self.inside_entry, self.session.watcher.failed = True, None
        try:
            if args and (given := _edge_programs(args[0])):
                self.links.taking_back(given)
            if made := _edge_programs(result := hook(*args, **kwargs)):
                self.links.handing_out(made)
            return result
        except (LintError, GraphlintError):
            raise
        except Exception as error:
            if trouble := crashes.machine_failure(error):
                raise trouble from error
            if not crashes.lint_error_in(error) and not raised_by_toolchain(error):
                raise GraphlintError(f"graphlint itself failed: {first_line(error)}") from error
            if crashes.lint_error_in(error) or self.explain(error):
                raise LintError(self.session.report) from error
            raise
        finally:
            self.inside_entry = False

    def explain(self, error: Exception) -> bool:
        """Whether the report now says why the lowering stopped."""
        session = self.session
        if any(finding.stage == session.stage for finding in session.report.errors):
            return True
        crash = crashes.describe(error, session.watcher.failed)
        with session.postponing_errors():
            known = session.context(failure=crash, for_npu=True)
            for mirror in session.exports:
                findings = session.examine(mirror, known, again=True).findings
                if any(finding.severity == "error" for finding in findings):
                    return True
        nothing = Mirror(session.stage, "aten", [], (), (), ())
        with session.postponing_errors():
            outcome = session.examine(nothing, session.context(failure=Unexplained(crash)))
        for finding in outcome.findings:
            finding.introduced_by = crash.pass_name
        return any(finding.severity == "error" for finding in outcome.findings)
