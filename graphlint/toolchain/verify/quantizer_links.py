"""The links from the float model to the quantized one, as the guard's hooks meet them."""

from __future__ import annotations

from typing import Any

from ...compat.programs import own_copy
from ...errors import Declined
from ...ir.mirror import Mirror
from ..accuracy.requantizing import Calibration
from ..fx.reader import mirror_of
from ..session import Session
from . import interfaces
from .chain import Link, settle
from .coverage import covering
from .joins import Handed
from .programs import Differs
from .quantizing import require_quantization_of, without_observers


class QuantizerLinks:
    """Both links wait for conversion, since only calibration brings the user's inputs."""

    def __init__(self, session: Session, calibration: Calibration, is_trained: bool) -> None:
        self.session, self.calibration, self.is_trained = session, calibration, is_trained
        self.rewritten: Any = None
        #: The graph just before conversion, whose weights the user may have changed, and after it.
        self.annotated: Any = None
        self.quantized: Mirror | None = None

    def prepared(self, module: Any) -> None:
        self.rewritten = own_copy(without_observers(module))

    def converting(self, module: Any) -> None:
        self.annotated = without_observers(module)
        ends = (Handed(graph, "export") for graph in (self.rewritten, self.annotated))
        if not self.is_trained and not Handed.is_same(*ends):
            self.session.report.start_at("prepared model")

    def converted(self, quantized: Mirror) -> Mirror:
        """The quantized graph to go on with, which is another if a rewrite had to be left out."""
        calibration, inputs = self.calibration, self.session.inputs
        model = mirror_of(calibration.model, "export")
        inputs.remember(calibration.tensor_calls(inputs.most_known))

        def require_alike(rewritten: Any) -> None:
            interfaces.require_alike(model, mirror_of(rewritten, "export"), inputs)
            covering(model, inputs).require_whole()

        redo = calibration.rewritten if calibration.calls and not self.is_trained else None
        link = Link("rewritten", "export", model, require_alike, redo)
        rewritten = settle(self.session, link, self.rewritten)
        if rewritten is not self.rewritten:
            self.annotated, quantized = rewritten, calibration.starting_from(rewritten)
        self.quantized = quantized
        return quantized

    def quantized_again(self, quantized: Mirror) -> None:
        self.annotated, self.quantized = self.calibration.annotated(), quantized

    def fixed(self, final: Mirror) -> None:
        """Fixes have their own proofs, so `final` is run only where they may have mended the link."""
        rewritten, converted = mirror_of(self.annotated, "export"), self.quantized or final

        def require_alike(quantized: Mirror) -> None:
            calls = self.session.inputs.calls(rewritten)
            try:
                require_quantization_of(rewritten, quantized, calls)
            except Differs as differs:
                if self.is_trained:
                    raise Declined(
                        "conversion rewrites what was trained with fake quantization"
                    ) from differs
                if quantized.origin is final.origin:
                    raise
                require_quantization_of(rewritten, final, calls)

        settle(self.session, Link("quantized", "export", rewritten, require_alike), converted)
