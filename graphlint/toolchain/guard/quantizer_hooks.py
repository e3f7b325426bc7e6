"""Hooks on `prepare_pt2e`, `prepare_qat_pt2e` and `convert_pt2e`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from torch import fx, nn

from ...analysis.state import is_statistic, mutated_buffers
from ...backend import for_tools
from ...compat.lines import keeping_lines
from ...compat.patching import raised_by_toolchain
from ...compat.programs import own_copy, snapshot
from ...compat.trained_norms import move_eps_into_variance, set_argument
from ...engine.prove import Proof
from ...errors import first_line
from ...ir.mirror import Mirror
from ...rules import Event
from ...rules.accuracy import NOISE_SQNR, Measurer
from ...rules.services import CalibratedOn, IdleOverrides, SeparateCopies
from ..accuracy.requantizing import Calibration
from ..backends.arm_support import ArmSupport
from ..fx import proof
from ..fx.reader import mirror_of
from ..session import Session
from ..shared_calibration import Member, SharedCalibration
from ..verify.joins import Handed
from ..verify.links import NO_FLOAT_MODEL, LoweringLinks, require_measured_goal
from ..verify.quantizer_links import QuantizerLinks

Original = Callable[..., Any]
_NO_SIGNAL = "no output is a float tensor other than zero"


@dataclass
class _Prepared:
    """A module's graph and state before quantization, and the record of its calibration."""

    before: Mirror
    support: object
    calibration: Calibration
    links: QuantizerLinks
    member: Member
    hooks: tuple[Any, ...] = ()


class QuantizerHooks:
    def __init__(self, session: Session, lowering: LoweringLinks) -> None:
        self.session, self.lowering = session, lowering
        self.prepared: WeakKeyDictionary[Any, _Prepared] = WeakKeyDictionary()
        self.elsewhere: WeakSet[Any] = WeakSet()
        self.shared = SharedCalibration()
        self.unswitched: WeakKeyDictionary[Any, Mirror] = WeakKeyDictionary()

    def prepare(self, event: Event, original: Original, model: Any, quantizer: Any) -> Any:
        """`prepare_pt2e` works in place, so a fix has to be made in the user's own module too."""
        if not isinstance(model, fx.GraphModule):
            return original(model, quantizer)
        if device := next((t.device for t in model.state_dict().values() if not t.is_cpu), None):
            return self.unseen(original, model, quantizer, device)
        session, (backend, _) = self.session, for_tools(quantizer)
        oracle = session.oracle(backend.compiler_flags(quantizer))
        support = (
            ArmSupport(backend.compile_spec_of(quantizer), oracle)
            if oracle and session.settings.fix
            else None
        )
        idle = backend.idle_overrides(quantizer, model)
        context = session.context(IdleOverrides(idle), support, event=event)
        mirror = session.examine(mirror_of(model, "export"), context, proof.prove).mirror
        _take_over(model, mirror.origin)
        before = _with_state_as_it_is(mirror_of(model, "export"))
        is_trained, has_goal = event is Event.TRAINING, session.settings.min_sqnr is not None
        calibration = Calibration(model, quantizer, oracle, session.progress, has_goal, is_trained)
        links = QuantizerLinks(session, calibration, is_trained)
        session.progress("preparing the model for quantization")
        with keeping_lines():
            prepared = original(model, quantizer)
        written = [target for target in mutated_buffers(before) if not is_statistic(target)]
        outline = [(node.op, node.type) for node in before.nodes]
        member = Member(prepared, calibration.source_buffers, written, outline)
        self.shared.members.append(member)
        record = _Prepared(before, support, calibration, links, member)
        recorder = _Recorder(
            calibration, partial(self.calibrating, record), partial(self.require_fit_data, record)
        )
        record.hooks = (
            prepared.register_forward_pre_hook(recorder, with_kwargs=True),
            prepared.register_forward_hook(recorder, with_kwargs=True),
        )
        if event is Event.TRAINING:
            self.examine_in_place(prepared, Event.PREPARED, before)
        links.prepared(prepared)
        self.prepared[prepared] = record
        return prepared

    def unseen(self, original: Original, model: Any, quantizer: Any, device: Any) -> Any:
        """Programs are compared on the CPU, so the chain starts later, at what is exported there."""
        self.session.report.unchecked["quantization"] = f"the model is on {device}, not on the CPU"
        self.elsewhere.add(prepared := original(model, quantizer))
        return prepared

    def calibrating(self, record: _Prepared) -> None:
        """By a module's first call, the script has prepared its other methods, or converted them."""
        if not (targets := self.shared.separate(record.member)):
            return

        def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            self.shared.join(record.member)
            copies.targets = []
            return Proof(replace(old))

        copies = SeparateCopies(targets)
        context = self.session.context(copies, event=Event.CALIBRATING)
        self.session.examine(record.before, context, prover, again=True)

    def convert(self, original: Original, model: Any, *args: Any, **kwargs: Any) -> Any:
        if model in self.elsewhere:
            return original(model, *args, **kwargs)
        session, record = self.session, self.prepared.pop(model, None)
        if record:
            for hook in record.hooks:
                hook.remove()
            record.calibration.trained = own_copy(model) if record.links.is_trained else None
            self.shared.converting(record.member)
            record.links.converting(model)
            self.require_fit_data(record)
        if session.settings.fix and isinstance(model, fx.GraphModule):
            move_eps_into_variance(model)
        session.progress("converting the model to integers")
        mirror = mirror_of(original(model, *args, **kwargs), "export")
        if record:
            session.ledger.revise(Event.QUANTIZED)
            # A rewrite must be left out before other fixes, and is best told after the rules.
            mirror = record.links.converted(mirror) if session.settings.fix else mirror
        calibration = self.measured(record, mirror) if record else None

        def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            if record and calibration and edited.edit and edited.edit.requantization:
                proved = calibration.prove(old, edited.edit.requantization)
                record.links.quantized_again(proved.mirror)
                return proved
            proved = proof.prove(old, edited, unsafe)
            return (
                calibration.judged(old, proved, session.settings.min_sqnr)
                if calibration and unsafe
                else proved
            )

        # Calibration cannot be done again where it was training.
        services = (
            (Measurer(calibration.study), None if calibration.trained else calibration)
            if calibration
            else ()
        )
        context = session.context(
            *services,
            record and record.support,
            event=Event.QUANTIZED,
            before=record and record.before,
        )
        with session.postponing_errors():
            mirror = session.examine(mirror, context, prover).mirror
            if record and not session.settings.fix:
                record.links.converted(mirror)
            if study := calibration.study(mirror) if calibration else None:
                session.note_accuracy(study)
            if record:
                self.lowering.references.append((Handed(mirror.origin, "export"), study))
                record.links.fixed(mirror)
            reason = _NO_SIGNAL if record and record.calibration.calls else NO_FLOAT_MODEL
            require_measured_goal(session, session.report.unchecked.get("accuracy", reason))
        session.stop_at_errors()
        return mirror.origin

    def require_fit_data(self, record: _Prepared) -> None:
        """Before conversion, which crashes on what such data leaves in the observers."""
        seen = CalibratedOn(record.calibration.ranges)
        self.session.examine(record.before, self.session.context(seen, event=Event.CALIBRATED))

    def switch_mode(self, original: Original, model: Any) -> Any:
        """`move_exported_model_to_eval` and its twin, which work in place."""
        if model in self.elsewhere:
            return original(model)
        # Each switch resets the arguments, so only the model before the first one has its own.
        before = self.unswitched.setdefault(model, mirror_of(snapshot(model), "export"))
        result = original(model)
        self.examine_in_place(model, Event.SWITCHED, before)
        return result

    def examine_in_place(self, model: Any, event: Event, before: Mirror) -> None:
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

        context = self.session.context(event=event, before=before)
        self.session.examine(mirror_of(model, "export"), context, prover)

    def measured(self, record: _Prepared, mirror: Mirror) -> Calibration | None:
        """A model that cannot be measured is still quantized."""
        calibration = record.calibration
        if not calibration.calls:
            return None
        self.session.progress("comparing the quantized model with the float one")
        try:
            # Small batches' own statistics can make a good model look like noise.
            if calibration.study(mirror).sqnr < NOISE_SQNR + 1:
                calibration.use_running_statistics()
            return calibration if calibration.study(mirror).quality else None
        except Exception as error:
            if not raised_by_toolchain(error):
                raise
            self.session.report.unchecked["accuracy"] = first_line(error)
            return None


@dataclass
class _Recorder:
    """A copy of the prepared module must not copy the float model too."""

    calibration: Calibration | None
    before_first_call: Callable[[], None] = lambda: None
    #: The observers are about to raise.
    at_nan: Callable[[], None] = lambda: None

    def __call__(self, module: Any, args: Any, kwargs: Any, *result: Any) -> None:
        if self.calibration and result:
            self.calibration.note_state(module)
        elif self.calibration:
            if not self.calibration.calls:
                self.before_first_call()
            self.calibration.record(module, args, kwargs)
            if any(math.isnan(high) for _, high in self.calibration.ranges.values()):
                self.at_nan()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Recorder, (None,)


def _take_over(model: Any, fixed: Any) -> None:
    if fixed is not model:
        for name, buffer in fixed.named_buffers(recurse=False):
            # A batch norm can only be folded into a parameter.
            if not hasattr(model, name):
                model.register_parameter(name, nn.Parameter(buffer, requires_grad=False))
        model.graph = fixed.graph


def _with_state_as_it_is(mirror: Mirror) -> Mirror:
    """Calibration is about to write to the buffers."""
    contents = {node: node.read() for node in mutated_buffers(mirror).values() if node.read}
    return mirror.with_nodes(
        lambda node: replace(node, read=lambda: contents[node]) if node in contents else node
    )
