"""A pass changed the program's inputs, outputs or state.

The number, order, shapes and types of inputs and outputs, and the set of mutated buffers, are
the contract with the caller. ExecuTorch binds them by position and carries the old signature
along, so a pass that breaks them gives wrong results or a puzzling error much later.

Fix the pass that `introduced_by` names. If the change is meant, as when a pass quantizes the
inputs, ignore this rule.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphlint.analysis.state import mutated
from graphlint.plugin import Context, Fault, Mirror, Node, rule


@rule("interface-changed", ("edge", "tosa"))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    before = context.before
    # The finished TOSA graph is `delegate-io-mismatch`'s to judge.
    if before is None or graph.dialect == "tosa":
        return
    typed = graph.stage == "edge"
    outputs = [[node for _, _, node in side.slots] for side in (before, graph)]
    yield from _compare("input", before.user_inputs, graph.user_inputs, typed)
    yield from _compare("output", outputs[0], outputs[1], typed)
    if not typed or len(before.outputs) != len(graph.outputs):
        return
    for target in sorted(mutated(before).keys() ^ mutated(graph).keys()):
        change = "is no longer" if target in mutated(before) else "is now"
        yield Fault(f"{target} {change} mutated", [], "error")
    for (_, spec, old), (_, _, new) in zip(before.slots, graph.slots):
        if spec.is_mutation and new is graph.by_target.get(spec.target) and old.op != "input":
            yield Fault(f"{spec.target} is no longer mutated", [old], "error")


def _compare(side: str, old: Sequence[Node], new: Sequence[Node], typed: bool) -> Iterator[Fault]:
    if len(old) != len(new):
        kept = set(map(_identity, new))
        lost = [node for node in old if _identity(node) not in kept]
        yield Fault(
            f"the program has {len(new)} {side}s instead of {len(old)}", lost or new, "error"
        )
        return
    was, now = list(map(_identity, old)), list(map(_identity, new))
    if was != now and sorted(was) == sorted(now):
        slot = next(slot for slot in range(len(was)) if was[slot] != now[slot])
        yield Fault(f"{side} {was.index(now[slot])} became {side} {slot}", [new[slot]], "error")
        return
    for slot, (first, second) in enumerate(zip(old, new)):
        changed = first.shape != second.shape or (typed and first.dtype != second.dtype)
        if changed and second.shape is not None and not _is_quantized_io(first, second):
            yield Fault(
                f"{side} {slot} was {first.type} and is now {second.type}", [second], "error"
            )


def _identity(node: Node) -> str:
    """Passes rename nodes, and keep their debug handles."""
    return str(node.name if node.op == "input" else node.marks.handle or node.name)


def _is_quantized_io(first: Node, second: Node) -> bool:
    """ExecuTorch's own `QuantizeInputs` and `QuantizeOutputs` exist to make this change."""
    narrow = second.dtype in ("int8", "uint8", "int16")
    return (
        first.shape == second.shape
        and first.op in ("input", "dequantize")
        and first.is_float
        and narrow
    )
