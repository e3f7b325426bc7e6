"""A delegate call, its TOSA graph and Vela's I/O table disagree.

The Ethos-U runtime binds tensors by position and checks almost nothing, so a difference in count,
order, shape or element size gives wrong data, mostly without an error. Shapes are compared by their
number of elements, since Vela lists a tensor under the shape of any reshape that reads it. `lost-transpose`
finds axes in the wrong order, in a lowering.

Vela loses an output that it merges into a later transpose; the fix returns a copy instead.
`graphlint reduce` shrinks any other case for a report.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from graphlint.analysis.moves import route_of
from graphlint.ir.delegate import BlobTensor
from graphlint.ir.mirror import ELEMENT_BYTES
from graphlint.ir.sizes import static
from graphlint.plugin import Context, Fault, Mirror, Node, rule


@rule("delegate-io-mismatch", ("edge", "tosa", "runtime"))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if graph.dialect == "tosa" and context.before:
        yield from _against_tosa(context.before, graph)
        yield from _dropped_by_vela(graph, context)
    # A .tflite has no table of its own beside the call, and its state is passed to no call.
    for node in graph.nodes if graph.dialect != "tflite" else ():
        delegate = node.marks.delegate
        if delegate and delegate.blob:
            results = {
                user.args["arg1"]: user for user in graph.users(node) if user.op == "getitem"
            }
            # A call on the edge graph need not read every result.
            count = (
                len(results)
                if graph.stage == "runtime"
                else max(len(delegate.blob.outputs), max(results, default=-1) + 1)
            )
            sides: dict[str, tuple[Sequence[Node | None], Sequence[BlobTensor]]] = {
                "input": (graph.operands(node), delegate.blob.inputs),
                "output": ([results.get(index) for index in range(count)], delegate.blob.outputs),
            }
            for side, (passed, table) in sides.items():
                for problem in _differences(side, passed, table, "Vela's blob"):
                    yield Fault(problem, [node], "error", kind=side)


def _dropped_by_vela(graph: Mirror, context: Context) -> Iterator[Fault]:
    price = context.oracle.try_price(graph) if context.oracle else None
    routes = [route_of(graph, node) for _, _, node in graph.slots]
    distinct = {id(route) if route.shuffles else route.root for route in routes}
    if price and len(price.outputs) < len(distinct):
        read = [node for _, _, node in graph.slots if graph.users(node)]
        message = f"the TOSA graph has {len(graph.outputs)} outputs, and Vela's blob has {len(price.outputs)}"
        fix = "return copies of the outputs that the graph also reads" if read else None
        yield Fault(message, sorted(read, key=lambda node: node.op != "permute"), "error", fix=fix)


def _against_tosa(before: Mirror, graph: Mirror) -> Iterator[Fault]:
    if any(spec.is_mutation for spec in before.output_specs):
        return
    names = [node.name for node in before.user_inputs]
    places = [names.index(node.name) for node in graph.user_inputs if node.name in names]
    if places != sorted(places):
        yield Fault(
            "the TOSA graph takes its inputs in another order than the call",
            graph.user_inputs,
            "error",
        )
    # Inputs that went unread, and axes that went astray, have rules of their own.
    read = [node for node in before.user_inputs if node.name in graph.by_name]
    inputs = (
        (read if len(read) == len(graph.user_inputs) else before.user_inputs),
        graph.user_inputs,
    )
    outputs = [node for _, _, node in before.slots], [node for _, _, node in graph.slots]
    for side, (passed, declared) in {"input": inputs, "output": outputs}.items():
        table = [
            BlobTensor(static(n.shape) or (), ELEMENT_BYTES.get(n.dtype or "", 0)) for n in declared
        ]
        if all(static(n.shape) is not None and -1 not in (n.shape or ()) for n in declared):
            for problem in _differences(side, passed, table, "the TOSA graph"):
                yield Fault(problem, declared[:1], "error", kind=side)


def _differences(
    side: str, passed: Sequence[Node | None], table: Sequence[BlobTensor], other: str
) -> Iterator[str]:
    if len(passed) != len(table):
        yield f"the call has {len(passed)} {side}s, and {other} has {len(table)}"
        return
    for index, (node, entry) in enumerate(zip(passed, table)):
        shape = static(node.shape) if node else None
        if node is None or shape is None:
            continue
        theirs = [size for size in entry.shape if size != 1]
        width = ELEMENT_BYTES.get(node.dtype or "")
        if math.prod(shape) != math.prod(theirs) or width != entry.element_bytes:
            yield f"{side} {index} is {node.type} in the call, and {theirs} of {entry.element_bytes}-byte elements in {other}"
