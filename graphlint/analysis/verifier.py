"""The structural checks that every other analysis relies on."""

from __future__ import annotations

from collections.abc import Iterator

from ..ir.mirror import Mirror, Node, Ref, references
from . import once

Problem = tuple[str, list[Node]]


@once
def is_sound(mirror: Mirror) -> bool:
    """Whether every name resolves and the signature covers the graph, nested graphs included."""
    return not any(True for graph in mirror.walk() for _ in _naming_problems(graph))


def problems(mirror: Mirror) -> Iterator[Problem]:
    """Every fault of one graph."""
    yield from _naming_problems(mirror)
    yield from _slot_problems(mirror)


def _naming_problems(mirror: Mirror) -> Iterator[Problem]:
    defined: set[str] = set()
    for node in mirror.nodes:
        for name in dict.fromkeys(node.inputs):
            if name not in mirror.by_name:
                yield f"{node.name} reads {name}, which nothing defines", [node]
            elif name not in defined:
                yield f"{node.name} reads {name} before it is defined", [node, mirror[name]]
        if node.name in defined:
            yield f"two values are named {node.name}", [node]
        defined.add(node.name)
    for position, name in references({"output": mirror.outputs}):
        if name not in defined:
            yield f"{position} returns {name}, which nothing defines", []
    yield from _input_problems(mirror)
    if len(mirror.output_specs) != len(mirror.outputs):
        counts = len(mirror.output_specs), len(mirror.outputs)
        yield "the signature lists {} outputs, but the graph has {}".format(*counts), []


def _input_problems(mirror: Mirror) -> Iterator[Problem]:
    declared = [spec.name for spec in mirror.input_specs if spec.name is not None]
    actual = [node.name for node in mirror.nodes if node.op == "input"]
    missing, extra = set(declared) - set(actual), set(actual) - set(declared)
    for name in (name for name in declared if name in missing):
        yield f"the signature lists an input {name} that the graph does not have", []
    for name in (name for name in actual if name in extra):
        yield f"input {name} is not in the signature", [mirror[name]]
    if not missing and not extra and declared != actual:
        yield "the signature lists the inputs in another order than the graph", []


def _slot_problems(mirror: Mirror) -> Iterator[Problem]:
    for slot, (spec, value) in enumerate(zip(mirror.output_specs, mirror.outputs)):
        node = mirror.by_name.get(value.name) if isinstance(value, Ref) else None
        nodes = [node] if node else []
        if spec.name != (value.name if isinstance(value, Ref) else None):
            yield (
                f"the signature calls output {slot} {spec.name}, but the graph returns {value}",
                nodes,
            )
        if not spec.is_mutation:
            continue
        target = mirror.by_target.get(spec.target)
        if target is None:
            yield f"output {slot} mutates {spec.target}, which is not an input", nodes
        elif node and node.shape is not None and not _fills(node, target):
            yield f"{spec.target} is {target.type}, but its new value is {node.type}", nodes


def _fills(value: Node, target: Node) -> bool:
    """torch itself leaves out leading axes of size 1, as in `h.copy_(row)`."""
    missing = len(target.shape or ()) - len(value.shape or ())
    return ((1,) * missing + (value.shape or ()), value.dtype) == (target.shape, target.dtype)
