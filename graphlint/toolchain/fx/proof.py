"""The proof of an edit to an fx graph: torch's verifier, index tensors, and seeded inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ...analysis.moves import MOVES
from ...compat.internals import attribute, tree_map_only
from ...engine.prove import Proof
from ...errors import Declined, first_line
from ...ir.difference import difference
from ...ir.mirror import Mirror, Node, Ref
from ...ir.operators import permutation
from ...ir.sizes import static
from .execution import Override, Runner, as_array
from .reader import mirror_of
from .rebuilding import adapted, rebuilt
from .seeded import SAMPLE_KINDS, saved_inputs, seeded_inputs, size_choices

_CONVOLUTIONS = "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"


def prove(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
    """The mirror of a new program that is shown to compute what the old one does."""
    if edited.edit and edited.edit.restored:
        return Proof(_restored(old, edited.edit.restored))
    try:
        new = mirror_of(rebuilt(edited), old.stage, old.name)
        # No input is sure to reach a branch, so each edited one is run on its own too.
        graphs = zip(old.walk(), edited.walk(), new.walk(), strict=True)
        note, *_ = [_prove(a, b, c, unsafe) for a, b, c in graphs if b.edit]
    except Declined:
        raise
    except Exception as error:
        raise Declined(f"torch refuses the result: {first_line(error)}") from error
    return Proof(new, {"measured": note} if unsafe and note else {})


def _prove(old: Mirror, edited: Mirror, new: Mirror, unsafe: bool) -> str | None:
    if _returned_branch_operands(edited) > _returned_branch_operands(old):
        raise Declined("ExecuTorch's runtime would overwrite an output that a branch reads")
    replaced = {} if unsafe else edited.replaced
    pairs = [(a, b) for a, b in replaced.items() if a in old.by_name and b in new.by_name]
    only_moves = [_same_indices(old, old[a], new, new[b]) for a, b in pairs]
    samples = [seeded_inputs(old, kind, seed) for seed, kind in enumerate(SAMPLE_KINDS)]
    note = _compare(old, edited, new, pairs, [*filter(None, [saved_inputs(old)]), *samples], unsafe)
    for sizes in size_choices(old):
        _compare(
            old,
            edited,
            new,
            pairs,
            [seeded_inputs(old, "normal", s, sizes) for s in (0, 1)],
            unsafe,
        )
    if note is None and not (only_moves and all(only_moves)):
        raise Declined("the program does not run on seeded inputs, so the fix cannot be proven")
    return note


def _returned_branch_operands(mirror: Mirror) -> int:
    """The outputs that are one branch's result and another's operand."""

    def branches(node: Node) -> bool:
        return any(isinstance(value, Mirror) for value in node.args.values())

    results = (node for *_, node in mirror.slots if node.op == "getitem")
    return sum(branches(mirror.operand(n)) and any(map(branches, mirror.users(n))) for n in results)


def _restored(mirror: Mirror, contents: Mapping[str, bytes]) -> Mirror:
    """Buffers get their earlier contents back. The graph stays as it is."""
    for target, data in contents.items():
        buffer = attribute(mirror.origin, target)
        buffer.copy_(torch.frombuffer(bytearray(data), dtype=buffer.dtype).reshape(buffer.shape))
    return mirror_of(mirror.origin, mirror.stage, mirror.name)


def _same_indices(old: Mirror, old_node: Node, new: Mirror, new_node: Node) -> bool:
    """Whether both values are one tensor moved alike. Raises if they are one tensor moved otherwise."""
    (old_root, old_moves), (new_root, new_moves) = _trace(old, old_node), _trace(new, new_node)
    shapes = [static(node.shape) for node in (old_root, *old_moves, *new_moves)]
    if old_root.name != new_root.name or None in shapes:
        return False
    indices = torch.arange(torch.Size(shapes[0] or ()).numel()).reshape(shapes[0] or ())
    if not torch.equal(_moved(indices, old_moves), _moved(indices, new_moves)):
        raise Declined(f"the elements of {old_node.name} would end up elsewhere")
    return True


def _trace(mirror: Mirror, node: Node) -> tuple[Node, list[Node]]:
    moves: list[Node] = []
    while node.op in MOVES and len(moves) < 256:
        moves.append(node)
        node = mirror.operand(node)
    return node, moves[::-1]


def _moved(indices: torch.Tensor, moves: list[Node]) -> torch.Tensor:
    for node in moves:
        if node.op == "permute":
            indices = indices.permute(permutation(node, indices.dim()) or ())
        indices = indices.reshape(static(node.shape) or ())
    return indices


def _exact_sums(mine: Mirror, theirs: Mirror) -> Override:
    """Rewritten convolutions of integers add in float64, lest the order of a sum tip a rounding."""
    rewritten = {
        node.name
        for node in mine.nodes
        if node.op in _CONVOLUTIONS
        and (node.name not in theirs.by_name or theirs[node.name].shape != node.shape)
        and all(operand.op == "dequantize" for operand in mine.operands(node))
    }

    def override(node: Any, args: Any, kwargs: Any) -> Any:
        if node.name not in rewritten:
            return NotImplemented
        wide, named = tree_map_only(torch.Tensor, torch.Tensor.double, (args, kwargs))
        return node.target(*wide, **named).to(args[0].dtype)

    return override


def _compare(
    old: Mirror, edited: Mirror, new: Mirror, pairs: list[tuple[str, str]], samples: list[dict[str, Any]],
    unsafe: bool,
) -> str | None:  # fmt: skip
    """Run both over the samples in a row, so that state carries over. None if nothing ran."""

    def runners() -> tuple[Runner, Runner]:
        first = Runner(old, {a for a, _ in pairs}, _exact_sums(old, new))
        return first, Runner(new, {b for _, b in pairs}, _exact_sums(new, old))

    before, after = runners()
    conversions = edited.edit.converted_outputs if edited.edit else {}
    slots = [slot for slot, spec in enumerate(old.output_specs) if not spec.is_mutation]
    largest, reach, calls = 0.0, 0.0, 0
    for inputs in samples:
        try:
            wanted = [adapted(v, conversions.get(s)) for s, v in zip(slots, before.call(inputs))]
        except Exception:
            # The call may have changed a part of the state.
            before, after = runners()
            continue
        try:
            got = after.call({k: adapted(v, edited[k].marks.conversion) for k, v in inputs.items()})
        except Exception as error:
            raise Declined(f"the result does not run: {first_line(error)}") from error
        calls += 1
        if before.state.keys() != after.state.keys() or len(wanted) != len(got):
            raise Declined("the outputs or the mutated buffers would change")
        if not unsafe:
            _compare_memory(before, after)
        checks = [(f"output {slot}", a, b) for slot, a, b in zip(slots, wanted, got)]
        checks += [
            (name, adapted(value, edited.by_target[name].marks.conversion), after.state[name])
            for name, value in before.state.items()
        ]
        checks += [(a, before.seen[a], after.seen[b]) for a, b in pairs]
        for name, expected, actual in checks:
            if identical(expected, actual):
                continue
            if not unsafe or _type(expected) != _type(actual):
                raise Declined(f"{name} would change on a seeded input")
            largest = max(largest, float((expected.double() - actual.double()).abs().max()))
            reach = max(reach, float(expected.double().abs().max()))
    if not calls:
        return None
    if not largest:
        return f"the same results on {calls} inputs (the saved example and random ones)"
    return f"largest difference {largest:.3g} (largest value {reach:.3g}), on {calls} inputs (the saved example and random ones)"


def _compare_memory(before: Runner, after: Runner) -> None:
    """A caller can write to an output, and can count on its strides."""
    graph = before.mirror
    values = [
        value for spec, value in zip(graph.output_specs, graph.outputs) if not spec.is_mutation
    ]
    is_for_arm = any(node.marks.arm is not None for node in graph.nodes)
    for slot, value in enumerate(values):
        if not after.aliases[slot] <= before.aliases[slot]:
            raise Declined(f"output {slot} would share its memory with another tensor")
        # A dequantized output has no strides to keep: Arm's lowering makes it contiguous.
        is_free = not isinstance(value, Ref) or (
            is_for_arm and graph[value.name].op == "dequantize"
        )
        if after.layouts[slot] != before.layouts[slot] and not is_free:
            raise Declined(f"output {slot} would have other strides")


def _type(value: Any) -> Any:
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else type(value)


def identical(first: Any, second: Any) -> bool:
    """Equal bit for bit, except that any NaN is as good as another."""
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(identical, first, second))
    if not isinstance(first, torch.Tensor) or _type(first) != _type(second):
        return _type(first) == _type(second) and bool(first == second)
    first, second = as_array(first), as_array(second)
    has_signs = first.dtype.kind == "f"
    flipped = has_signs and ((np.signbit(first) != np.signbit(second)) & (first == 0)).any()
    return not flipped and not difference(first, second)


def compute_alike(first: Any, second: Any) -> bool:
    """Whether two programs give the same bits over a few calls on inputs that no proof has used."""
    mirrors = mirror_of(first), mirror_of(second)
    runners = [Runner(mirror) for mirror in mirrors]
    calls = [seeded_inputs(mirrors[0], "normal", seed) for seed in (101, 102, 103)]
    return all(identical(*(runner.call(inputs) for runner in runners)) for inputs in calls)
