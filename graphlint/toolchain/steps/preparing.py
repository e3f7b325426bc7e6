"""`prepare_pt2e` and `prepare_qat_pt2e`, and what happens to a prepared module until it is converted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import fx, nn

from ...analysis.state import is_statistic, mutated_buffers
from ...backend import for_tools
from ...compat.lines import keeping_lines
from ...compat.observers import levels, placement
from ...compat.programs import own_copy, without_observers
from ...compat.quantizer import copy_of
from ...compat.trained_norms import set_argument
from ...engine.prove import Proof
from ...errors import Declined, GraphlintError
from ...ir.mirror import Mirror
from ...rules import Event
from ...rules.services import CalibratedOn, IdleOverrides, SeparateCopies
from ...vela.oracle import Oracle
from ..accuracy.calibration import Calibration
from ..accuracy.observers import Observers
from ..accuracy.shared_calibration import Member, SharedCalibration
from ..driver.attempt import Attempt, only_proposals
from ..driver.search import Step
from ..fx import proof
from ..fx.reader import mirror_of
from ..trials.support import ArmSupport
from ..tuning.requantizing import Requantizing
from .workarounds import worked_around


@dataclass(frozen=True)
class Prepared:
    """A module with observers, and what is known of it from before."""

    member: Member
    quantizer: Any
    oracle: Oracle | None
    support: ArmSupport | None
    calibration: Calibration
    is_trained: bool
    #: The float graph, with its state as it was before calibration.
    before: Mirror
    #: The same after the quantizer's rewrites and these workarounds.
    rewritten: fx.GraphModule
    workarounds: tuple[Any, ...]
    observers: Observers
    has_int16: bool
    #: By the passes that are left out, and the workarounds that are made.
    requantizers: dict[Any, Requantizing] = field(default_factory=dict)


@dataclass
class Prepare(Step):
    call: Callable[[Any, Any], Any]
    quantizer: Any
    event: Event
    #: The buffers of the user's own module.
    buffers: dict[str, Any]

    def copied(self, program: fx.GraphModule) -> fx.GraphModule:
        """The script's optimizer may hold the parameters already."""
        return own_copy(program, same_tensors=True)

    def run(self, program: fx.GraphModule, attempt: Attempt) -> Prepared:
        """`prepare_pt2e` works in place, so a fix has to be made in the user's own module too."""
        quantizer, settings, is_trained = self.quantizer, attempt.settings, self.event is Event.TRAINING  # fmt: skip
        backend, _ = for_tools(quantizer)
        if settings.keep_float:
            try:
                backend.keep_float(quantizer := copy_of(quantizer), settings.keep_float)
            except Declined as reason:
                raise GraphlintError(f"keep-float: {reason}") from reason
        oracle = attempt.session.oracle(backend.compiler_flags(quantizer))
        support = ArmSupport(backend.compile_spec_of(quantizer), oracle) if oracle and settings.fix else None  # fmt: skip
        idle = IdleOverrides(backend.idle_overrides(quantizer, program))
        context = attempt.context(idle, support, event=self.event)
        _take_over(
            program, attempt.examine(mirror_of(program, "export"), context, proof.prove).mirror
        )
        before = _with_state_as_it_is(mirror_of(program, "export"))
        calibration = Calibration(program, bool(settings.goals), is_trained, attempt.session.test)
        attempt.sources = [calibration.graph]
        _take_over(program, worked_around(before, attempt))
        attempt.progress("preparing the model for quantization")
        with keeping_lines():
            module = self.call(program, quantizer)
        if is_trained:
            _examine_in_place(attempt, module, Event.PREPARED, before)
        written = [target for target in mutated_buffers(before) if not is_statistic(target)]
        member = Member(module, self.buffers, written, [(n.op, n.type) for n in before.nodes])
        return Prepared(
            member, quantizer, oracle, support, calibration, is_trained, before,
            own_copy(without_observers(module)), attempt.choices.workarounds, Observers(module),
            any(levels(own) > 2**8 for own in placement(module).of_result.values()),
        )  # fmt: skip


@dataclass
class StartCalibrating(Step):
    """By a module's first call, the script has prepared its other methods, or converted them."""

    shared: SharedCalibration

    def run(self, program: Prepared, attempt: Attempt) -> Prepared:
        joined = attempt.choices.shared_in_calibration
        self.shared.join(program.member, joined)
        if targets := [t for t in self.shared.separate(program.member) if t not in joined]:
            context = attempt.context(SeparateCopies(targets), event=Event.CALIBRATING)
            attempt.examine(program.before, context, only_proposals, again=True)
        return program


class CheckCalibration(Step):
    """Before conversion, which crashes on what unfit data leaves in the observers."""

    falls_back = False

    def run(self, program: Prepared, attempt: Attempt) -> Prepared:
        context = attempt.context(CalibratedOn(program.calibration.ranges), event=Event.CALIBRATED)
        attempt.examine(program.before, context)
        return program


@dataclass
class SwitchMode(Step):
    """`move_exported_model_to_eval` or `_to_train`. `before` is the model before its first switch."""

    falls_back = False
    call: Callable[[Any], Any]
    before: Mirror

    def run(self, program: fx.GraphModule, attempt: Attempt) -> Any:
        result = self.call(program)
        _examine_in_place(attempt, program, Event.SWITCHED, self.before)
        return result


def _examine_in_place(attempt: Attempt, model: Any, event: Event, before: Mirror) -> None:
    """Fixes only put back arguments that the toolchain has just reset.

    The graph is not written anew: nodes that training has added have a pattern's shapes.
    """

    def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
        for name, new in edited.replaced.items():
            for at, (key, value) in enumerate(edited[new].args.items()):
                if isinstance(value, float) and value != old[name].args[key]:
                    set_argument(old[name].origin, at, value)
        model.recompile()
        return Proof(mirror_of(model, "export"))

    attempt.examine(mirror_of(model, "export"), attempt.context(event=event, before=before), prover)


def _take_over(model: Any, fixed: Mirror) -> None:
    if fixed.origin is not model:
        for name, buffer in fixed.origin.named_buffers(recurse=False):
            # A batch norm can only be folded into a parameter.
            if not hasattr(model, name):
                model.register_parameter(name, nn.Parameter(buffer, requires_grad=False))
        model.graph = fixed.origin.graph


def _with_state_as_it_is(mirror: Mirror) -> Mirror:
    """Calibration is about to write to the buffers."""
    contents = {node: node.read() for node in mutated_buffers(mirror).values() if node.read}
    return mirror.with_nodes(
        lambda node: replace(node, read=lambda: contents[node]) if node in contents else node
    )
