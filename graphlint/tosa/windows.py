"""The part of a TOSA graph around a rewrite, as a graph that Vela can price quickly."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..analysis.state import constants
from ..ir.mirror import Constant, Mirror, Node, Ref, plain_specs
from ..rewrite.editor import Editor, serials

#: Vela's time goes into encoding weights, so a larger neighbour stays outside the window.
MAX_NEIGHBOUR_WEIGHTS = 300_000


def is_wide(node: Node) -> bool:
    """Whether a value is an accumulator, which Vela keeps out of memory where it can."""
    return node.dtype in ("int32", "int48")


def window(editor: Editor, gone: Sequence[Node], born: Sequence[Node]) -> tuple[Mirror, Mirror]:
    """A rewrite's nodes with the neighbours that they could fuse with, before and after it."""
    mirror = editor.mirror
    core = {node.name for node in gone} | editor.updated.keys()
    slots = {s: v.name for s, (_, v) in enumerate(editor.slots or ()) if v != mirror.outputs[s]}
    core |= {
        mirror.outputs[slot].name for slot in slots if mirror[mirror.outputs[slot].name].inputs
    }
    born = [*born, *editor.updated.values()]
    read = [name for node in (*gone, *born) for name in node.inputs if name not in editor.added]
    read += [
        name for name in (*editor.replaced.values(), *slots.values()) if name not in editor.added
    ]
    inside = core | _readers(mirror, [mirror[name] for name in editor.replaced])
    inside |= _producers(mirror, [mirror[name] for name in read if name not in core], inside)
    inside |= _producers(
        mirror, [s for n in inside for s in mirror.operands(mirror[n]) if is_wide(s)], inside
    )
    before = cut_out(mirror, inside, read)
    # A widened constant that others read too would be an output, which Vela fuses into nothing.
    if results := [value for value in before.outputs if value.name not in constants(mirror)]:
        before = replace(before, outputs=tuple(results), output_specs=plain_specs(results))
    edit = Editor(before)
    edit.merge(editor)
    for slot, name in slots.items():
        if mirror.outputs[slot] in before.outputs:
            edit.set_output(before.outputs.index(mirror.outputs[slot]), editor[name])
    return before, edit.finish()


def is_heavy(node: Node) -> bool:
    weight = node.args.get("weight")
    return isinstance(weight, Constant) and len(weight.data) > MAX_NEIGHBOUR_WEIGHTS


def _readers(mirror: Mirror, values: list[Node]) -> set[str]:
    found: set[str] = set()
    while values:
        for user in mirror.users(values.pop()):
            if user.name not in found and not is_heavy(user):
                found.add(user.name)
                values += [user] if is_wide(user) or user.op == "reshape" else []
    return found


def _producers(mirror: Mirror, values: list[Node], known: set[str]) -> set[str]:
    found: set[str] = set()
    while values:
        node = values.pop()
        if node.name in found or node.name in known or node.op == "input":
            continue
        if not any(map(is_heavy, (node, *mirror.operands(node)))):
            found.add(node.name)
            fuses = node.op in ("reshape", "table", "clamp")
            values += [source for source in mirror.operands(node) if fuses or is_wide(source)]
    return found


def cut_out(mirror: Mirror, inside: set[str], also_read: Sequence[str] = ()) -> Mirror:
    """Some nodes as a graph of their own. What they read from outside becomes its inputs."""
    body = sorted((mirror[name] for name in inside), key=lambda node: mirror.position[node.name])
    read = dict.fromkeys([*(name for node in body for name in node.inputs), *also_read])
    border = [mirror[name] for name in read if name not in inside]
    stored = [node for node in border if node.op == "const"]
    inputs = [replace(n, op="input", target="input", args={}) for n in border if n.op != "const"]
    results = [
        node
        for node in body
        if node.op != "const"
        and (node.name in mirror.returned or any(u.name not in inside for u in mirror.users(node)))
    ]
    outputs = tuple(Ref(node.name) for node in results)
    specs = plain_specs(inputs), plain_specs(results)
    return Mirror(
        "tosa", "tosa", inputs + stored + body, outputs, *specs,
        tosa_version=mirror.tosa_version, serials=serials(mirror),
    )  # fmt: skip


def returning(mirror: Mirror, names: Sequence[str]) -> Mirror:
    """The same graph with other outputs."""
    outputs = tuple(map(Ref, names))
    return replace(mirror, outputs=outputs, output_specs=plain_specs(outputs), origin=None)


def part(mirror: Mirror, nodes: Iterable[Node]) -> Mirror:
    """Some operators as a graph whose inputs are no accumulators, and whose outputs can be compared."""
    waiting = list(nodes)
    inside = {node.name for node in waiting}
    for node in waiting:
        more = [source for source in mirror.operands(node) if is_wide(source) and source.inputs]
        more += mirror.users(node) if node.dtype == "int48" else []
        waiting += [other for other in more if other.name not in inside]
        inside.update(other.name for other in more)
    return cut_out(mirror, inside)


def scratch_graph(shapes: Sequence[tuple[int, ...]], dtype: str) -> Editor:
    """An editor of a graph that returns its inputs, to try operations on."""
    inputs = [Node(f"x{i}", "input", shape=shape, dtype=dtype) for i, shape in enumerate(shapes)]
    outputs, specs = tuple(Ref(node.name) for node in inputs), plain_specs(inputs)
    return Editor(Mirror("tosa", "tosa", inputs, outputs, specs, specs))


def structure(mirror: Mirror) -> Any:
    """What a graph's cost depends on. Repeated blocks of a model have the same structure."""

    def outline(value: Any) -> Any:
        if isinstance(value, Ref):
            return mirror.position[value.name]
        if isinstance(value, Constant):
            return value.dtype, value.shape
        return tuple(map(outline, value)) if isinstance(value, tuple) else value

    nodes = ((n.op, n.shape, n.dtype, outline(tuple(n.args.values()))) for n in mirror.nodes)
    return tuple(nodes), outline(mirror.outputs)
