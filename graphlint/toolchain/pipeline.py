"""Which steps each of torchao's and ExecuTorch's calls is made of. The guard and `lower` both use these.

Each method takes the function that it stands for, and then that function's arguments.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from torch import fx
from torch.export import ExportedProgram

from ..compat import hooks
from ..compat.edge import OneCall
from ..compat.emitting import named_state_config
from ..compat.patching import bound, unswapped
from ..compat.programs import programs_of, snapshot
from ..compat.speedups import speedups_on
from ..ir.mirror import Mirror
from ..rules import Event
from ..rules.services import LoweredForCore
from .accuracy.shared_calibration import SharedCalibration
from .aside import lowered_aside
from .driver.search import Lowering, Step, take
from .driver.session import Session
from .fx.reader import mirror_of
from .fx.sharing import buffers_of
from .steps.converting import Calibrated, CheckQuantized, Convert
from .steps.delegating import AfterDelegating, BeforeDelegating, CompileWhole, Delegate
from .steps.edge import CheckEdge, CheckExported, ToEdge, Transform
from .steps.emitting import Emit, ReadyToShip
from .steps.joining import Converted, Joins
from .steps.preparing import CheckCalibration, Prepare, Prepared, StartCalibrating, SwitchMode
from .verify.identity import Identity

Original = Callable[..., Any]


class Pipeline:
    def __init__(self, session: Session) -> None:
        self.session, self.joins = session, Joins(session)
        #: Whether a step is running. The toolchain's own calls are then a part of it.
        self.is_busy = False
        self._prepared: WeakKeyDictionary[Any, tuple[Lowering, list[Any]]] = WeakKeyDictionary()
        self._on_other_devices: WeakSet[Any] = WeakSet()
        self._unswitched: WeakKeyDictionary[Any, Mirror] = WeakKeyDictionary()
        self._shared = SharedCalibration()

    @contextmanager
    def running(self) -> Iterator[None]:
        session = self.session

        def note_core(original: Original, passes: Any, *args: Any, **kwargs: Any) -> Any:
            session.core = LoweredForCore(passes.target_config.backend.name == "MVE")
            return original(passes, *args, **kwargs)

        # Importing the Cortex-M passes takes long, so it is left to the scripts that use them.
        is_used = hooks.CORTEX_M in sys.modules or session.settings.target == "cortex-m"
        session.general.report._unfinished = 0
        self.note_unchecked(hooks.missing())
        with speedups_on(), hooks.installed({hooks.CORTEX_M_PASS: note_core} if is_used else {}):
            yield
        session.stop_at_errors()

    def note_unchecked(self, reasons: dict[str, str]) -> None:
        self.session.general.report.unchecked |= reasons
        self.session.publish()

    def take(self, lowering: Lowering, *steps: Step) -> Lowering:
        was_busy, self.is_busy = self.is_busy, True
        try:
            return take(self.session, lowering, *steps)
        finally:
            self.is_busy = was_busy

    def prepare(self, event: Event, original: Original, model: Any, quantizer: Any) -> Any:
        if not isinstance(model, fx.GraphModule):
            return original(model, quantizer)
        if device := next((t.device for t in model.state_dict().values() if not t.is_cpu), None):
            # Programs are compared on the CPU, so the verdict starts at what is exported there.
            self.note_unchecked({"quantization": f"the model is on {device}, not on the CPU"})
            self._on_other_devices.add(module := original(model, quantizer))
            return module
        buffers = buffers_of(mirror_of(model, "export"))
        lowering = self.take(Lowering(model), Prepare(original, quantizer, event, buffers))
        prepared, module = lowering.program, lowering.program.member.module
        self._shared.members.append(prepared.member)
        recorder = _Recorder(
            prepared,
            partial(self.take, Lowering(prepared), StartCalibrating(self._shared)),
            partial(self.take, Lowering(prepared), CheckCalibration()),
        )
        adding = module.register_forward_pre_hook, module.register_forward_hook
        handles = [add(recorder, with_kwargs=True) for add in adding]
        self._prepared[module] = lowering.sealed(prepared), handles
        return module

    def convert(self, original: Original, model: Any, *args: Any, **kwargs: Any) -> Any:
        if model in self._on_other_devices:
            return original(model, *args, **kwargs)
        lowering, handles = self._prepared.pop(model, (Lowering(None), []))
        for handle in handles:
            handle.remove()
        if prepared := lowering.program:
            self._share_ranges(prepared)
            lowering = self.take(lowering, CheckCalibration())
        aside = partial(lowered_aside, Pipeline, self.session)
        calibrated = Calibrated.of(
            model, prepared, lambda own: original(own, *args, **kwargs), aside
        )
        quantized = self.take(lowering.sealed(calibrated), Convert(), CheckQuantized()).program
        if prepared:
            identity = Identity(quantized.module, "export")
            self.joins.converted.append(
                Converted(identity, quantized.study, prepared.member.sources)
            )
        return quantized.module

    def _share_ranges(self, prepared: Prepared) -> None:
        """What graphlint itself does to the methods' observers is no edit of the user's."""
        waiting = [prepared, *(lowering.program for lowering, _ in self._prepared.values())]
        for own in waiting:
            own.observers.check(own.member.module)
        self._shared.converting(prepared.member)
        for own in waiting:
            own.observers.accept(own.member.module)

    def switch_mode(self, original: Original, model: Any) -> Any:
        if model in self._on_other_devices:
            return original(model)
        # Each switch resets the arguments, so only the model before the first one has its own.
        before = self._unswitched.setdefault(model, mirror_of(snapshot(model), "export"))
        return self.take(Lowering(model), SwitchMode(original, before)).program

    def to_edge(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        arguments = bound(original, args, kwargs).arguments
        if not (programs := _by_method(arguments.pop("programs"))):
            return original(*args, **kwargs)
        steps = CheckExported({}), ToEdge(partial(original, **arguments)), CheckEdge()
        return self.joins.returned(self.take(self.joins.exported(programs), *steps), arguments)

    def to_edge_transform_and_lower(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        arguments = bound(original, args, kwargs).arguments
        if not (programs := _by_method(arguments.pop("programs"))):
            return original(*args, **kwargs)
        call, given = OneCall(original, arguments), arguments.get("partitioner")
        partitioners = given if isinstance(given, dict) else dict.fromkeys(programs, given or ())
        steps: list[Step] = [CheckExported(partitioners), ToEdge(call.to_edge)]
        steps += [Transform(call.transform)] * (arguments.get("transform_passes") is not None)
        for turn in zip_longest(*partitioners.values()):
            chosen = {name: own for name, own in zip(partitioners, turn) if own is not None}
            steps += BeforeDelegating(chosen), Delegate(chosen, partial(call.to_backend, chosen))
        steps += [AfterDelegating(call.check) if given else CheckEdge(call.check)]
        return self.joins.returned(self.take(self.joins.exported(programs), *steps), arguments)

    def transform(self, original: Original, manager: Any, *args: Any, **kwargs: Any) -> Any:
        if not programs_of(manager):
            return original(manager, *args, **kwargs)
        step = Transform(lambda given: original(given, *args, **kwargs))
        return self.joins.returned(self.take(self.joins.edge(manager), step), args, kwargs)

    def to_backend(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        """For a manager, or for one edge program."""
        given, partitioner = bound(original, args, kwargs).args
        if not programs_of(given) and not isinstance(given, ExportedProgram):
            return original(given, partitioner)
        lowering = self.joins.edge(given)
        names = lowering.program.methods
        chosen = partitioner if isinstance(partitioner, dict) else dict.fromkeys(names, partitioner)
        step = Delegate(chosen, lambda own: original(own, partitioner))
        lowering = self.take(lowering, BeforeDelegating(chosen), step, AfterDelegating())
        return self.joins.returned(lowering, partitioner)

    def compile_whole(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        return self.take(Lowering(None), CompileWhole(partial(original, *args, **kwargs))).program

    def to_executorch(self, original: Original, manager: Any, config: Any = None) -> Any:
        if not programs_of(manager):
            return original(manager, config)
        return self.take(self.joins.edge(manager), Emit(original, config)).program

    def ship(self, programs: Mapping[str, Any], **arguments: Any) -> tuple[Any, bytes]:
        """The edge manager and the `.pte` that `graphlint lower` makes of quantized programs."""
        call = unswapped(hooks.TO_EDGE_AND_LOWER.function)
        edge = self.to_edge_transform_and_lower(call, dict(programs), **arguments)
        emit = Emit(type(edge).to_executorch, named_state_config(), records_interface=True)
        return edge, bytes(self.take(self.joins.edge(edge), ReadyToShip(), emit).program.buffer)


def _by_method(given: Any) -> dict[str, Any]:
    """Empty for what is no exported program, which ExecuTorch then refuses in its own words."""
    programs = given if isinstance(given, dict) else {"forward": given}
    return programs if all(isinstance(p, ExportedProgram) for p in programs.values()) else {}


@dataclass
class _Recorder:
    """The forward hooks of a prepared module. A copy of the module must not copy the float model too."""

    prepared: Prepared | None
    before_first_call: Callable[[], object] = lambda: None
    #: The observers are about to raise.
    at_nan: Callable[[], object] = lambda: None

    def __call__(self, module: Any, args: Any, kwargs: Any, *result: Any) -> None:
        if not self.prepared:
            return
        calibration, observers = self.prepared.calibration, self.prepared.observers
        if result:
            calibration.note_state(module)
            observers.accept(module)
            return
        if not calibration.calls:
            self.before_first_call()
        observers.check(module)
        calibration.record(module, args, kwargs)
        if any(math.isnan(high) for _, high in calibration.ranges.values()):
            self.at_nan()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Recorder, (None,)
