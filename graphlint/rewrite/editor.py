"""The one way to change a graph. An editor records edits, and `finish` makes a new mirror."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from itertools import count
from typing import Any, TypeVar

from ..analysis import once
from ..errors import Declined
from ..ir.choices import Proposal
from ..ir.edit import Conversion, Edit
from ..ir.mirror import Marks, Mirror, Node, Ref, Spec, with_references
from ..ir.operators import DATA_MOVEMENT, is_removable
from ..ir.sizes import Shape

T = TypeVar("T")


@once
def serials(mirror: Mirror) -> Iterator[int]:
    """Shared by all editors of a mirror, so that their edits can be merged."""
    used = (node.name.rpartition("_fix")[2] for node in mirror.nodes)
    return mirror.serials or count(
        1 + max((int(n) for n in used if n.isdecimal() and len(n) < 18), default=0)
    )


@once
def _read_counts(mirror: Mirror) -> Counter[str]:
    counts = Counter(name for node in mirror.nodes for name in node.inputs)
    counts.update(value.name for value in mirror.outputs if isinstance(value, Ref))
    return counts


class Editor:
    """Edits to one mirror. Nodes that they leave unread are removed."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror
        self.added: dict[str, Node] = {}
        self.updated: dict[str, Node] = {}
        self.replaced: dict[str, str] = {}
        self.slots: list[tuple[Spec, Any]] | None = None
        self.moved_on = False
        self.effects: list[str] = []
        #: Why a fixer that changed nothing did not.
        self.refusal: str | None = None
        #: The parts of the edit that are not nodes, as fields of `Edit`.
        self._outside = Edit()
        self.memo: dict[Any, Node] = {}

    def __bool__(self) -> bool:
        return self.moved_on or self._has_edits

    @property
    def _has_edits(self) -> bool:
        return any((self.updated, self.replaced, self.slots, self.effects, self._outside != Edit()))

    def __getitem__(self, name: str) -> Node:
        return self.added.get(name) or self.updated.get(name) or self.mirror[name]

    def add(
        self, op: str, target: str, args: Mapping[str, Any], shape: Shape | None, like: Node,
        dtype: str | None = None,
    ) -> Node:  # fmt: skip
        """A new node. It takes its source line, its partition and by default its type from `like`."""
        if op in DATA_MOVEMENT and (dtype or like.dtype) == "int48":
            raise Declined("TOSA cannot move an int48")
        name = self._new_name(op)
        marks = Marks(
            tag=like.marks.tag, like=like.origin or like.marks.like, location=like.marks.location
        )
        node = Node(name, op, target, args, shape, dtype or like.dtype, None, like.source, marks)
        self.added[name] = node
        return node

    def copy(
        self, node: Node, operands: Sequence[Node] | None = None, shape: Shape | None = None,
        **changes: Any,
    ) -> Node:  # fmt: skip
        """A node's operator once more, with other operands, shape or arguments if given."""
        names = node.inputs if operands is None else [operand.name for operand in operands]
        args = with_references(node.args, names) | changes
        name, shape = self._new_name(node.op), node.shape if shape is None else shape
        marks = replace(node.marks, like=node.origin) if node.origin else node.marks
        self.added[name] = Node(
            name, node.op, node.target, args, shape, node.dtype, None, node.source, marks,
            node.read, None if changes else node.origin,
        )  # fmt: skip
        return self.added[name]

    def _new_name(self, op: str) -> str:
        return f"{op.strip('_').replace('.', '_')}_fix{next(serials(self.mirror))}"

    def replace(self, old: Node, new: Node) -> None:
        """Everything that reads `old` reads `new`, which must hold the same value."""
        if old.name != new.name:
            self.replaced[old.name] = new.name

    def append(self, effect: Node) -> None:
        """Run a new node for its effect, after everything else."""
        self.effects.append(effect.name)

    def reroute(self, reader: Node, old: Node, new: Node) -> None:
        """One node reads `new` where it read `old`."""
        node = self[reader.name]
        names = [new.name if name == old.name else name for name in node.inputs]
        self.update(reader, args=with_references(node.args, names))

    def update(self, node: Node, **fields: Any) -> Node:
        store = self.added if node.name in self.added else self.updated
        store[node.name] = replace(self[node.name], **fields)
        return store[node.name]

    def mark(self, node: Node, **marks: Any) -> None:
        self.update(node, marks=replace(self[node.name].marks, **marks))

    def set_output(self, slot: int, node: Node) -> None:
        """Fill one slot, whichever other slots hold the same value."""
        slots = self._slots()
        slots[slot] = slots[slot][0], Ref(node.name)

    def reorder_outputs(self, order: Sequence[int]) -> None:
        slots = self._slots()
        self.slots = [slots[slot] for slot in order]
        self._outside = replace(self._outside, output_order=tuple(order))

    def convert_input(self, node: Node, conversion: Conversion, **fields: Any) -> None:
        """Change the calling convention: the caller converts this input beforehand."""
        self.update(node, marks=replace(node.marks, conversion=conversion), **fields)

    def convert_output(self, slot: int, node: Node, conversion: Conversion) -> None:
        """Change the calling convention: `node` is the slot's old value, converted."""
        self.set_output(slot, node)
        converted = {**self._outside.converted_outputs, slot: conversion}
        self._outside = replace(self._outside, converted_outputs=converted)

    def restore(self, buffer: str, contents: bytes) -> None:
        self.update(self.mirror.by_target[buffer], read=lambda: contents)
        restored = {**self._outside.restored, buffer: contents}
        self._outside = replace(self._outside, restored=restored)

    def partition_again(self) -> None:
        self._outside = replace(self._outside, stale_tags=True)

    def propose(self, *proposals: Proposal) -> None:
        """Ask for the lowering's step to be taken again with other choices, in place of an edit."""
        self._outside = self._outside.then(Edit(proposals=proposals))

    def correct_results(self) -> None:
        self._outside = replace(self._outside, corrects_results=True)

    def note_constant(self, node: Node, channels: Iterable[int]) -> None:
        known = Edit(constant_channels={node.name: tuple(channels)})
        self._outside = self._outside.then(known)

    def compile_with(self, options: Sequence[str]) -> None:
        self._outside = replace(self._outside, vela_options=tuple(options))

    def _slots(self) -> list[tuple[Spec, Any]]:
        if self.slots is None:
            self.slots = list(zip(self.mirror.output_specs, self.mirror.outputs))
        return self.slots

    def merge(self, other: Editor) -> None:
        """Take over all that another editor of this mirror, or of a part of it, has recorded."""
        if other.moved_on:
            raise Declined("an edit in rounds cannot be merged with another")
        self.added |= other.added
        self.replaced |= other.replaced
        self.effects += other.effects
        self._outside = self._outside.then(other._outside)
        for name in other.updated.keys() & self.mirror.by_name.keys():
            self.updated[name] = _both(other.mirror[name], self[name], other.updated[name])
        if other.slots and other.mirror.outputs is self.mirror.outputs:
            original = zip(self.mirror.output_specs, self.mirror.outputs)
            self.slots = list(map(_either, original, self._slots(), other.slots))

    def continue_from(self, mirror: Mirror) -> None:
        """For a fixer that works in rounds: take an edited mirror as the result so far."""
        self.mirror = mirror
        self.moved_on = True

    def resolve(self, name: str) -> str:
        trail = []
        while name in self.replaced:
            trail.append(name)
            name = self.replaced[name]
            if len(trail) > len(self.replaced):
                raise Declined("two replacements undo each other")
        self.replaced.update(dict.fromkeys(trail, name))
        return name

    def outcome(self) -> tuple[list[Node], list[Node]]:
        """The nodes that the replacements would remove, and those that they would add."""
        reads = _read_counts(self.mirror)
        change: Counter[str] = Counter()
        born: dict[str, Node] = {}
        waiting = [(name, reads[name]) for name in self.replaced]
        unread = list(self.replaced)
        for old, new in self._redirections():
            waiting += [(old, -1), (new, 1)]
            unread += [old] if old in self.mirror.by_name else []
        while waiting:
            name, amount = waiting.pop()
            name = self.resolve(name)
            change[name] += amount
            if name in self.added and name not in born:
                born[name] = self.added[name]
                waiting += [(source, 1) for source in born[name].inputs]
        gone: dict[str, Node] = {}
        unread = [
            name for name in unread if name in self.replaced or not reads[name] + change[name]
        ]
        while unread:
            node = self[unread.pop()]
            if node.name in gone or not is_removable(node):
                continue
            gone[node.name] = node
            for source in map(self.resolve, node.inputs):
                change[source] -= 1
                if reads[source] + change[source] == 0:
                    unread.append(source)
        kept = [node for name, node in born.items() if name not in gone]
        return [node for name, node in gone.items() if name not in born], kept

    def _redirections(self) -> Iterator[tuple[str, str]]:
        """Single reads, by a node or an output slot, that now go to another value."""
        pairs = [
            p for n in self.updated.values() for p in zip(self.mirror[n.name].inputs, n.inputs)
        ]
        slots = zip(self.mirror.outputs, (value for _, value in self.slots or ()))
        pairs += [(a.name, b.name) for a, b in slots if isinstance(a, Ref) and isinstance(b, Ref)]
        return ((old, new) for old, new in pairs if old != new)

    def finish(self) -> Mirror:
        mirror = self.mirror
        if self.moved_on and not self._has_edits:
            return mirror
        slots = self.slots or list(zip(mirror.output_specs, mirror.outputs))
        outputs = [Ref(self.resolve(v.name)) if isinstance(v, Ref) else v for _, v in slots]
        returned = [value.name for value in outputs if isinstance(value, Ref)]
        kept = [node.name for node in mirror.nodes if node.name not in self.replaced]
        nodes = self._in_order(kept + returned + self.effects)
        specs = [
            replace(spec, name=value.name) if isinstance(value, Ref) else spec
            for (spec, _), value in zip(slots, outputs)
        ]
        replaced = {a: self.resolve(b) for a, b in {**mirror.replaced, **self.replaced}.items()}
        return replace(
            mirror,
            nodes=_without_dead(nodes, returned),
            outputs=tuple(outputs),
            output_specs=tuple(specs),
            edit=replace((mirror.edit or Edit()).then(self._outside), replaced=replaced),
            serials=serials(mirror),
        )

    def _in_order(self, names: Iterable[str]) -> list[Node]:
        """The old order, with each new node just before its first reader."""
        placed: dict[str, Node] = {}
        entered: set[str] = set()
        for first in names:
            stack = [first]
            while stack:
                node = self[stack[-1]]
                sources = [self.resolve(name) for name in node.inputs]
                missing = [name for name in sources if name not in placed]
                if missing:
                    if node.name in entered:
                        raise Declined(f"the edit makes {node.name} depend on itself")
                    entered.add(node.name)
                    stack += reversed(missing)
                    continue
                stack.pop()
                if node.name not in placed:
                    same = tuple(sources) == node.inputs
                    placed[node.name] = (
                        node if same else replace(node, args=with_references(node.args, sources))
                    )
        return list(placed.values())


def _either(original: T, mine: T, theirs: T) -> T:
    if original != mine != theirs != original:
        raise Declined("two edits change one thing in different ways")
    return mine if theirs == original else theirs


def _both(original: Node, mine: Node, theirs: Node) -> Node:
    """One node with the changes of two editors."""
    sides = original, mine, theirs
    names = list(map(_either, *(node.inputs for node in sides)))
    args = _either(*(with_references(node.args, names) for node in sides))
    others = [field.name for field in fields(Node) if field.init and field.name != "args"]
    return Node(args=args, **{key: _either(*(getattr(n, key) for n in sides)) for key in others})


def _without_dead(nodes: list[Node], returned: list[str]) -> list[Node]:
    live = set(returned)
    kept = []
    for node in reversed(nodes):
        if node.name in live or not is_removable(node):
            live.update(node.inputs)
            kept.append(node)
    return kept[::-1]
