"""Applying the workarounds that a lowering has chosen to a graph of the model's."""

from __future__ import annotations

from functools import partial

from ...errors import Declined
from ...ir.mirror import Mirror
from ..driver.attempt import Attempt
from ..fx.reader import mirror_of
from ..fx.rebuilding import rebuilt
from ..fx.values import GraphValues
from ..verify.interfaces import require_same
from ..verify.link import Link, compare


def worked_around(graph: Mirror, attempt: Attempt) -> Mirror:
    """Raises Declined unless each result is seen to compute the same."""
    for workaround in attempt.choices.workarounds:
        if (edited := workaround(graph, GraphValues())) is not graph:
            link = Link("rewritten", graph.stage, graph, partial(require_same, graph, attempt.session.inputs))  # fmt: skip
            outcome, _ = compare(link, program := rebuilt(edited))
            if outcome.outcome != "agrees":
                raise Declined(outcome.reason)
            graph = mirror_of(program, graph.stage, graph.name)
    return graph
