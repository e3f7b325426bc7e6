"""`convert_pt2e`, and the two links from the float model to the quantized one.

Both links wait for conversion, since only calibration brings the user's inputs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from torch import fx

from ...compat import quantizer as torchao
from ...compat.patching import raised_by_toolchain
from ...compat.programs import own_copy, without_observers
from ...compat.trained_norms import with_own_eps
from ...engine.prove import Proof
from ...errors import Declined, GraphlintError, first_line
from ...ir.choices import Recipe
from ...ir.mirror import Mirror
from ...rules import Event
from ...rules.accuracy import FEWEST_TO_TUNE, NOISE_SQNR, Lowered, Measurer
from ...rules.failures import Unverified
from ..accuracy.calibration import Calibration
from ..accuracy.study import Study
from ..driver.attempt import Attempt
from ..driver.links import report_unverified, settle
from ..driver.search import Step
from ..fx import proof
from ..fx.reader import mirror_of
from ..tuning.requantizing import Requantizing, Trial
from ..verify.identity import Identity
from ..verify.interfaces import require_same
from ..verify.link import Link
from ..verify.programs import Differs
from ..verify.quantizing import require_quantization_of
from .joining import NO_FLOAT_MODEL, require_measured_goal
from .preparing import Prepared
from .workarounds import worked_around

_NO_SIGNAL = "no output is a float tensor other than zero"
_NO_LABELS = "it needs inputs with labels or a metric"


_EDITED = (
    "the model would be quantized anew, which loses what your script did to it after prepare_pt2e"
)


class Calibrated(NamedTuple):
    """What the script gives to `convert_pt2e`."""

    module: Any
    #: With the script's further arguments. It works in place.
    convert: Callable[[Any], Any]
    #: None if it was prepared outside the guard.
    prepared: Prepared | None
    #: Lowers a quantized model on the side.
    lower: Callable[[Trial], Lowered]
    #: The module without its observers, and whether that is still as `prepare_pt2e` left it.
    annotated: Any = None
    is_same_model: bool = False

    @classmethod
    def of(
        cls, module: Any, prepared: Prepared | None, convert: Callable[[Any], Any],
        lower: Callable[[Trial], Lowered],
    ) -> Calibrated:  # fmt: skip
        if not prepared:
            return cls(module, convert, None, lower)
        annotated = without_observers(module)
        is_same = prepared.is_trained or Identity(prepared.rewritten, "export").is_same(Identity(annotated, "export"))  # fmt: skip
        return cls(module, convert, prepared, lower, annotated, is_same)


class Quantized(NamedTuple):
    module: Any
    source: Calibrated
    #: The float graph as the quantizer rewrote it, and the same just before conversion.
    rewritten: Any = None
    annotated: Any = None
    study: Study | None = None


class Convert(Step):
    """The user's own call works in place and is made once. With further workarounds, graphlint quantizes."""

    falls_back = False

    def run(self, program: Calibrated, attempt: Attempt) -> Quantized:
        attempt.progress("converting the model to integers")
        if not (prepared := program.prepared):
            return Quantized(_converted(program, attempt), program)
        again = _requantizer(program, attempt)
        if attempt.choices.workarounds != prepared.workarounds:
            if not again:
                raise Declined(_EDITED)
            return _quantized_again(program, again)
        if prepared.is_trained:
            prepared.calibration.trained = own_copy(program.module)
        elif not program.is_same_model:
            attempt.report.start_at("prepared model")
        return Quantized(_converted(program, attempt), program, prepared.rewritten, program.annotated)  # fmt: skip


def _converted(program: Calibrated, attempt: Attempt) -> Any:
    call = partial(program.convert, program.module)
    may_fix = attempt.settings.fix and isinstance(program.module, fx.GraphModule)
    return with_own_eps(program.module, call) if may_fix else call()


class CheckQuantized(Step):
    """With other choices than the user's, it quantizes the float model itself."""

    falls_back = False

    def run(self, program: Quantized, attempt: Attempt) -> Quantized:
        if not (prepared := program.source.prepared):
            context = attempt.context(event=Event.QUANTIZED)
            fixed = attempt.examine(mirror_of(program.module, "export"), context, proof.prove)
            require_measured_goal(attempt, NO_FLOAT_MODEL)
            return program._replace(module=fixed.mirror.origin)
        choices, calibration, inputs = attempt.choices, prepared.calibration, attempt.session.inputs
        again = _requantizer(program.source, attempt)
        if is_set := not choices.recipe and bool(attempt.settings.tune or attempt.settings.int16):
            again = _as_set(again, program.module, attempt)
        if again and (choices.skipped_passes or choices.recipe or is_set):
            own = _quantized_again(program.source, again)
            is_anew = choices.skipped_passes or again.recipe.in_float
            program = own if is_anew else own._replace(rewritten=program.rewritten)
        graph, rewritten = mirror_of(program.module, "export"), program.rewritten
        if again:
            again = replace(again, at_hand=graph)
            attempt.settings = attempt.settings.with_floats(again.recipe.in_float)
            attempt.session.settings = attempt.settings
        inputs.remember(calibration.tensor_calls(inputs.most_known))
        passes = partial(_rewritten, prepared, attempt, prepared.quantizer) if again else None
        same = partial(require_same, calibration.graph, inputs)
        first = Link("rewritten", "export", calibration.graph, same, passes)
        # A wrong rewrite must go before other fixes are made. Otherwise a rule may know its cause.
        if attempt.settings.fix:
            settle(attempt, first, rewritten)
        with attempt.postponing_errors():
            final, study = _examined(graph, prepared, again, attempt)
            if not attempt.settings.fix:
                settle(attempt, first, rewritten)
            settle(
                attempt, _second_link(program.annotated, prepared.is_trained, final, attempt), graph
            )
            if not attempt.report.accuracy:
                reason = _NO_SIGNAL if calibration.calls else NO_FLOAT_MODEL
                require_measured_goal(attempt, attempt.report.unchecked.get("accuracy", reason))
            elif attempt.settings.max_drop is not None and not attempt.report.accuracy.score:
                report_unverified(
                    attempt, "export", Unverified("max-drop", _NO_LABELS, is_goal=True)
                )
        attempt.stop_at_errors()
        return program._replace(module=final.origin, study=study)


def _as_set(again: Requantizing | None, module: Any, attempt: Attempt) -> Requantizing:
    try:
        if not again:
            raise Declined("the model was trained, or changed after prepare_pt2e, or never called")
        own = replace(again, recipe=again.as_set(attempt.settings, mirror_of(module, "export")))
        if own.recipe.tuning and not own.can_tune:
            raise Declined(f"tuning needs at least {FEWEST_TO_TUNE} calibration calls")
        own.quantized(own.recipe)
    except Declined as reason:
        raise GraphlintError(f"`tune` and `int16` cannot be applied: {reason}") from reason
    return own


def _rewritten(prepared: Prepared, attempt: Attempt, quantizer: Any) -> fx.GraphModule:
    model = own_copy(worked_around(prepared.calibration.graph, attempt).origin)
    return torchao.rewritten(model, quantizer)


def _requantizer(source: Calibrated, attempt: Attempt) -> Requantizing | None:
    """Calibration can be done again, if the recorded calls are all that happened to the module."""
    prepared = source.prepared
    if not prepared or prepared.is_trained or not prepared.calibration.calls:
        return None
    attempt.sources = [prepared.calibration.graph]
    if prepared.observers.were_edited or not source.is_same_model:
        return None
    key = attempt.choices.skipped_passes, attempt.choices.workarounds
    if key not in prepared.requantizers:
        prepared.requantizers[key] = Requantizing(
            prepared.calibration, prepared.quantizer, partial(_rewritten, prepared, attempt),
            source.convert, source.lower, prepared.oracle, attempt.progress,
            "types as given" if prepared.has_int16 else "int8",
        )  # fmt: skip
    return replace(prepared.requantizers[key], recipe=attempt.choices.recipe or Recipe())


def _quantized_again(source: Calibrated, again: Requantizing) -> Quantized:
    own = again.candidate(again.recipe)
    return Quantized(own.quantized.origin, source, again.rewritten(again.recipe), own.annotated)


def _examined(
    graph: Mirror, prepared: Prepared, again: Requantizing | None, attempt: Attempt
) -> tuple[Mirror, Study | None]:
    attempt.ledger.revise(Event.QUANTIZED)
    measuring = again.measuring(again.recipe) if again else prepared.calibration
    calibration = _measured(measuring, graph, attempt)

    def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
        proven, goal = proof.prove(old, edited, unsafe), attempt.settings
        return calibration.judged(old, proven, goal) if calibration and unsafe else proven

    services = (Measurer(calibration.study), again) if calibration else ()
    context = attempt.context(*services, prepared.support, event=Event.QUANTIZED, before=prepared.before)  # fmt: skip
    final = attempt.examine(graph, context, prover).mirror
    attempt.report.quantizations = again.points() if again else []
    if study := calibration.study(final) if calibration else None:
        attempt.report.accuracy = study.quality
        if attempt.settings.drawings:
            attempt.report._drawings |= {"accuracy": study.profile(), **study.tally.drawings()}
    return final, study


def _measured(calibration: Calibration, graph: Mirror, attempt: Attempt) -> Calibration | None:
    """A model that cannot be measured is still quantized."""
    if not calibration.calls:
        return None
    attempt.progress("comparing the quantized model with the float one")
    try:
        # Small batches' own statistics can make a good model look like noise.
        if calibration.study(graph).sqnr < NOISE_SQNR + 1:
            calibration.use_running_statistics()
        return calibration if calibration.study(graph).quality else None
    except Exception as error:
        if not raised_by_toolchain(error):
            raise
        attempt.report.unchecked["accuracy"] = first_line(error)
        return None


def _second_link(annotated: Any, is_trained: bool, final: Mirror, attempt: Attempt) -> Link[Mirror]:
    """Fixes have their own proofs, so `final` is run only where they may have mended the link."""
    earlier = mirror_of(annotated, "export")

    def require_alike(quantized: Mirror) -> None:
        calls = attempt.session.inputs.calls(earlier)
        try:
            require_quantization_of(earlier, quantized, calls)
        except Differs as differs:
            if is_trained:
                raise Declined("convert_pt2e rewrites the operators after quantization-aware training") from differs  # fmt: skip
            if quantized.origin is final.origin:
                raise
            require_quantization_of(earlier, final, calls)

    return Link("quantized", "export", earlier, require_alike)
