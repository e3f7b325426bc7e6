"""Compute a buffer's new value without touching it, and store that with one `copy_` at the end."""

from __future__ import annotations

from collections.abc import Sequence

from graphlint.analysis.shuffle import Step, inverted
from graphlint.ir.mirror import with_references
from graphlint.ir.operators import is_in_place, may_alias, permutation
from graphlint.ir.sizes import Shape
from graphlint.plugin import Context, Declined, Editor, Fault, Node, Phase, fixer
from graphlint.rewrite import build


@fixer("state-lost-in-quantization", phase=Phase.STRUCTURE)
def fix(editor: Editor, faults: Sequence[Fault[str]], context: Context) -> None:
    # Updates of several buffers may read each other, so each round takes one.
    _Functional(editor, faults[0].plan).rewrite()


class _Functional:
    def __init__(self, editor: Editor, target: str) -> None:
        self.editor, self.graph = editor, editor.mirror
        names = [spec.name for spec in self.graph.input_specs if spec.target == target]
        self.buffers = [self.graph[name] for name in names if name]
        #: The values that share the buffer's memory, and what each holds at this point.
        self.aliases = set(self.buffers)
        self.latest: dict[Node, Node] = {}
        #: An in-place result is the view that it wrote to.
        self.written_view: dict[Node, Node] = {}
        self.whole: Node | None = None

    def rewrite(self) -> None:
        graph, editor = self.graph, self.editor
        last_write = None
        for node in graph.nodes:
            shares = may_alias(node) and graph.operand(node) in self.aliases
            if shares and is_in_place(node):
                destination = graph.operand(node)
                view = self.written_view[node] = self.written_view.get(destination, destination)
                result = self.computed(node)
                editor.replace(node, result)
                self.whole, self.latest = self.scattered(view, result), {}
                last_write = node
            elif not shares and self.whole and not self.aliases.isdisjoint(graph.operands(node)):
                editor.update(
                    node,
                    args=with_references(
                        node.args, [self.now(o).name for o in graph.operands(node)]
                    ),
                )
            if shares:
                self.aliases.add(node)
        for slot, _, node in graph.slots:
            if node in self.aliases:
                editor.set_output(slot, self.now(node))
        assert self.whole and last_write
        args = {"self": self.buffers[0], "src": self.whole}
        editor.append(build.call(editor, "aten.copy_.default", args, self.whole.shape, last_write))

    def now(self, node: Node) -> Node:
        """What a value holds after the writes so far."""
        if node not in self.aliases or self.whole is None:
            return node
        if node in self.buffers:
            return self.whole
        if node in self.written_view:
            return self.now(self.written_view[node])
        if node not in self.latest:
            self.latest[node] = self.editor.copy(
                node, [self.now(o) for o in self.graph.operands(node)]
            )
        return self.latest[node]

    def computed(self, write: Node) -> Node:
        operands = [self.now(operand) for operand in self.graph.operands(write)]
        if write.op == "copy_" and operands[1].type == write.type:
            is_stored = operands[1].op == "input" or may_alias(operands[1])
            return (
                build.identity(self.editor, operands[1], like=write) if is_stored else operands[1]
            )
        namespace, name, overload = write.target.split(".")
        name = {"zero_": "zeros_like"}.get(name, name.removesuffix("_"))
        args = with_references(write.args, [operand.name for operand in operands])
        return build.call(self.editor, f"{namespace}.{name}.{overload}", args, write.shape, write)

    def scattered(self, view: Node, value: Node) -> Node:
        """The whole buffer, once `view` of it holds `value`."""
        while view not in self.buffers:
            parent = self.graph.operand(view)
            if view.op in ("slice", "select", "narrow"):
                value = self.spliced(view, self.now(parent), value)
            elif view.op == "reshape":
                value = build.take_steps(self.editor, value, [Step(parent.shape or ())], value)
            elif view.op == "permute" and (order := permutation(view, len(view.shape or ()))):
                value = build.take_steps(
                    self.editor, value, [Step(parent.shape or (), inverted(order))], value
                )
            elif not is_in_place(view) and view.op != "identity":
                raise Declined(f"a write through {view.op} cannot be rewritten")
            view = parent
        return value

    def spliced(self, view: Node, whole: Node, part: Node) -> Node:
        """Slices and a concatenation, which every quantizer and backend knows."""
        shape, args = whole.shape or (), view.args
        axis = args.get("dim", 0) % len(shape)
        start, size = args.get("index", args.get("start")) or 0, shape[axis]
        length = 1 if view.op == "select" else (view.shape or ())[axis]
        if (
            not (isinstance(start, int) and isinstance(size, int) and isinstance(length, int))
            or args.get("step", 1) != 1
        ):
            raise Declined("only writes at fixed, adjacent positions are rewritten")
        start = min(max(start + size, 0) if start < 0 else start, size)

        def sized(extent: int) -> Shape:
            return (*shape[:axis], extent, *shape[axis + 1 :])

        def kept(first: int, last: int) -> list[Node]:
            bounds = {"self": whole, "dim": axis, "start": first, "end": last}
            return (
                [build.call(self.editor, "aten.slice.Tensor", bounds, sized(last - first), view)]
                if last > first
                else []
            )

        if view.op == "select":
            part = build.take_steps(self.editor, part, [Step(sized(1))], view)
        pieces = [*kept(0, start), part, *kept(start + length, size)]
        return (
            part
            if len(pieces) == 1
            else build.call(
                self.editor, "aten.cat.default", {"tensors": pieces, "dim": axis}, shape, view
            )
        )
