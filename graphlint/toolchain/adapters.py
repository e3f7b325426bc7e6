"""A pass and a partitioner wrapper, for scripts that want nothing patched."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import fx
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from ..compat.edge import Partitioner
from ..reports.report import Report
from ..rules import Event
from .driver.attempt import alone
from .driver.session import Session
from .fx import proof
from .fx.programs import partition_mirror, retag
from .fx.reader import mirror_of


class SessionPass(PassBase):
    def __init__(self, session: Session) -> None:
        self._session = session
        self.report: Report = self._session.report

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        with alone(self._session) as attempt:
            mirror, context = mirror_of(graph_module, "edge"), attempt.context(event=Event.IN_PASS)
            fixed = attempt.examine(mirror, context, proof.prove, again=True).mirror.origin
        return PassResult(fixed, fixed is not graph_module)


class SessionPartitioner(Partitioner):
    def __init__(self, partitioner: Any, session: Session) -> None:
        self.partitioner, self._session = partitioner, session
        self.report: Report = self._session.report

    def __getattribute__(self, name: str) -> Any:
        """Whatever else a release asks of a partitioner is the wrapped one's to answer."""
        own = name in ("partitioner", "report", "partition", "_session") or name.startswith("__")
        return object.__getattribute__(self, name) if own else getattr(self.partitioner, name)

    def partition(self, exported_program: Any) -> Any:
        result = self.partitioner.partition(exported_program)
        mirror = partition_mirror(result, "forward")
        with alone(self._session) as attempt:
            attempt.examine(mirror, attempt.context(), partial(retag, result))
        return result
