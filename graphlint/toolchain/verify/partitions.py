"""The link across partitioning. It only moves operators into delegates, which shows without a run."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from torch import fx

from ...analysis.state import mutated, mutated_buffers
from ...analysis.verifier import is_sound
from ...compat.internals import attribute
from ...errors import Declined
from ...ir.call import Call
from ...ir.mirror import Mirror, Node, Ref
from ...ir.operators import is_pure
from ..fx.execution import graph_module, stored_values
from ..fx.reader import mirror_of
from .programs import ChainRunner, Sources, Unusable, run_earlier


def has_same_operators(earlier: Mirror, later: Mirror) -> bool:
    """Whether each output comes from the same operators, arguments and weights, in delegates or not."""
    specs = (
        [(s.role, s.target) for s in g.output_specs if s.is_mutation] for g in (earlier, later)
    )
    if next(specs) != next(specs):
        return False
    try:
        roots = (
            [_hashed(at, n.type) for at, n in enumerate(g.user_inputs)] for g in (earlier, later)
        )
        return _formulas(earlier, next(roots)) == _formulas(later, next(roots))
    except Declined:
        return False


def _formulas(graph: Mirror, inputs: Sequence[Any]) -> list[Any]:
    """A hash for each output. Raises Declined where the order of the operators may matter."""
    if graph.nested or not is_sound(graph) or len(inputs) != len(graph.user_inputs):
        raise Declined("it has branches, or is malformed")
    values: dict[str, Any] = {node.name: own for node, own in zip(graph.user_inputs, inputs)}
    state = {node.name: target for target, node in mutated_buffers(graph).items()}
    stored = stored_values(graph)

    def plain(value: Any) -> Any:
        if isinstance(value, Ref):
            return values[value.name]
        return tuple(map(plain, value)) if isinstance(value, tuple) else value

    def formula(node: Node) -> Any:
        if node.op == "delegate":
            return _of_delegate(graph, node, values)
        if node.op == "getitem" and isinstance(results := values[node.inputs[0]], list):
            return results[node.origin.args[1]]
        if node.name in stored and node.read and (data := node.read()) is not None:
            return _hashed(state.get(node.name), node.type, node.dim_order, hashlib.sha256(data).digest())  # fmt: skip
        if node.op == "input" or not (is_pure(node) or node.op == "getitem"):
            raise Declined(f"{node.name} is no plain function of its operands")
        return _hashed(node.target, [(key, plain(value)) for key, value in node.args.items()])

    for node in (node for node in graph.nodes if node.name not in values):
        values[node.name] = formula(node)
    return list(plain(graph.outputs))


def _of_delegate(graph: Mirror, node: Node, values: dict[str, Any]) -> list[Any]:
    holder, *operands = node.origin.args
    source = mirror_of(attribute(graph_module(graph), holder.target).original_module, "delegate")
    if mutated(source) or not all(isinstance(own, fx.Node) for own in operands):
        raise Declined("a delegate keeps state of its own, or takes a number")
    if [graph[own.name].type for own in operands] != [own.type for own in source.user_inputs]:
        raise Declined("a delegate is given other types than it takes")
    return _formulas(source, [values[own.name] for own in operands])


def _hashed(*description: Any) -> bytes:
    return hashlib.blake2b(repr(description).encode(), digest_size=16).digest()


class _LastDelegate(BaseException):
    """Ends a call whose rest would show nothing."""


def delegate_calls(program: Mirror, calls: Sequence[Call]) -> dict[Any, list[Call]]:
    """What each delegate is given in these calls, if the program accepts them."""
    sources, delegates = Sources(), [node.origin for node in program.nodes if node.op == "delegate"]

    def on_delegate(node: fx.Node, module: Any, inputs: Sequence[Any]) -> Any:
        if node is delegates[-1] and not mutated(program):
            sources.note(module, inputs)
            raise _LastDelegate
        return sources(node, module, inputs)

    runner = ChainRunner(program, on_delegate)
    for call in calls:
        with suppress(_LastDelegate, Unusable):
            run_earlier(runner, call)
    return sources.calls
