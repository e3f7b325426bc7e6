"""A pass and a partitioner wrapper, for scripts that want nothing patched."""

from __future__ import annotations

from typing import Any

from executorch.exir.backend.partitioner import Partitioner
from torch import fx
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from ..api import open_session
from ..findings import Report
from .fx import proof
from .fx.programs import partition_mirror, retag
from .fx.reader import mirror_of


class LintPass(PassBase):
    """For `transform_passes`: checks the edge graph, and with `fix=True` repairs it.

    It takes the options of `guard`, and its findings gather in `report`.
    """

    def __init__(self, **options: Any) -> None:
        self._session = open_session(**options)
        self.report: Report = self._session.report

    def call(self, graph_module: fx.GraphModule) -> PassResult:
        mirror = mirror_of(graph_module, "edge")
        mirror.facts = {"in_pass": True}
        session = self._session
        fixed = session.examine(mirror, session.context(), proof.prove, again=True).mirror.origin
        return PassResult(fixed, fixed is not graph_module)


class LintPartitioner(Partitioner):
    """Wraps any partitioner: checks its partitions, and with `fix=True` splits the cyclic ones.

    It takes the options of `guard`, and its findings gather in `report`.
    """

    def __init__(self, partitioner: Any, **options: Any) -> None:
        self.partitioner = partitioner
        self._session = open_session(**options)
        self.report: Report = self._session.report

    def __getattribute__(self, name: str) -> Any:
        """Whatever else a release asks of a partitioner is the wrapped one's to answer."""
        own = name in ("partitioner", "report", "partition", "_session") or name.startswith("__")
        return object.__getattribute__(self, name) if own else getattr(self.partitioner, name)

    def partition(self, exported_program: Any) -> Any:
        result = self.partitioner.partition(exported_program)
        mirror = partition_mirror(result, "forward", frozen=True)
        self._session.examine(
            mirror, self._session.context(), lambda old, new, _: retag(result, old, new)
        )
        return result
