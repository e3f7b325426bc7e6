"""Ways around a step that crashes or computes something wrong, whatever the cause.

None of them knows a bug. Each is a guess: the lowering is taken again with it, and the guess is kept
only if every link then agrees.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from ..analysis.state import constants
from ..errors import Declined
from ..ir.choices import Choices, Proposal, Site
from ..ir.edit import Edit
from ..ir.mirror import Mirror, Node, Ref
from ..ir.operators import may_alias, written_operands
from ..rewrite import build
from ..rewrite.editor import Editor
from ..rules import Context
from ..rules.services import Sources
from ..rules.support import Values
from . import functions
from .choice import FORMS, MATRICES, Form, candidates, rewritten
from .norms import without_norm
from .sketch import result_of

#: Gives the graph with one operator written in another way, or raises Declined.
Rewrite = Callable[[Mirror, Node, Values], Mirror]
_IN_DELEGATES = "partition", "delegate", "tosa"
#: These are no faster, so they are tried only where the operator itself fails.
_SPARE_FORMS = {
    "adaptive_avg_pool2d": [Form(functions.mean_of_image, "mean", "made it `mean`"), MATRICES],
}


@dataclass(frozen=True)
class Workaround:
    rewrite: Rewrite
    site: Site

    def __call__(self, graph: Mirror, values: Values) -> Mirror:
        for name in [node.name for node in graph.nodes if self.site.covers(node)]:
            try:
                graph = self.rewrite(graph, graph[name], values) if name in graph.by_name else graph
            except Declined:
                continue
        return graph


def proposals(suspects: Sequence[Node], stage: str, context: Context) -> list[Proposal]:
    """The guesses for the operators at which a step went wrong. Raises Declined if there are none."""
    sites = [Site(source=n.source) if n.source else Site(frozenset([n.op])) for n in suspects]
    found = [*_rewrites(sites, context), *(_on_cpu(suspects) if stage in _IN_DELEGATES else ())]
    if not found and not ((sources := context.ask(Sources)) and sources.graphs):
        raise Declined("a workaround needs the exported model, untouched by training or by edits between two steps")  # fmt: skip
    if not found:
        raise Declined("graphlint has no workaround for this operator")
    return found


def _rewrites(sites: Sequence[Site], context: Context) -> Iterator[Proposal]:
    """Each on the suspects' line first, and then wherever it applies, since a fault may show late."""
    if not (sources := context.ask(Sources)):
        return
    nodes = [(graph, node) for graph in sources.graphs for node in graph.nodes if node.inputs]
    near = [(graph, node) for graph, node in nodes if any(site.covers(node) for site in sites)]
    near = near or [(graph, node) for graph in sources.graphs for node in candidates(graph)]
    ops = list(dict.fromkeys(node.op for _, node in near))
    forms = [(op, form) for op in ops for form in (*FORMS.get(op, ()), *_SPARE_FORMS.get(op, ()))]
    tries: list[tuple[Rewrite, str, bool]] = [
        (_without_guards, "drop the input checks that `program.module()` adds", True),
        (without_norm, "fold the batch norm before the quantizer does", True),
        (on_contiguous, "give the operator contiguous operands", True),
        (_with_int64_index, "give the operator an int64 index", True),
        (_values_and_indices_apart, "compute the values and the indices apart", False),
        *(
            (_in_form(form), f"write {op} in another way ({form.description})", False)
            for op, form in forms
        ),
    ]
    for rewrite, description, reaches_far in tries:
        here = [node for graph, node in near if _applies(rewrite, graph, node, sources.values)]
        kinds = frozenset(node.op for node in here)
        places, counts = [Site(kinds, here[0].source), Site(kinds)] if here else [], {0}
        for site in places + [Site()] * reaches_far:
            covered = ((graph, node) for graph, node in nodes if site.covers(node))
            if (
                count := sum(_applies(rewrite, *own, sources.values) for own in covered)
            ) not in counts:
                counts.add(count)
                yield Proposal(Choices(workarounds=(Workaround(rewrite, site),)), description)


def _on_cpu(suspects: Sequence[Node]) -> Iterator[Proposal]:
    for node in suspects[:1]:
        for site in dict.fromkeys(Site(frozenset([node.op]), own) for own in (node.source, None)):
            yield Proposal(Choices(on_cpu=(site,)), f"keep {node.op} on the CPU")


def _applies(rewrite: Rewrite, graph: Mirror, node: Node, values: Values) -> bool:
    try:
        return rewrite(graph, node, values) is not graph
    except Declined:
        return False


@cache
def _in_form(form: Form) -> Rewrite:
    return partial(_rewritten, form)


def _rewritten(form: Form, graph: Mirror, node: Node, values: Values) -> Mirror:
    result = result_of(graph, node)
    is_its_form = form in (*FORMS.get(node.op, ()), *_SPARE_FORMS.get(node.op, ()))
    if not is_its_form or not result or not result.is_float or not result.bytes:
        return graph
    return rewritten(graph, node, form, values).finish()


def _without_guards(graph: Mirror, node: Node, values: Values) -> Mirror:
    """They are a call of a Python module, which passes cannot trace. Exporting again adds its own."""
    if node.op != "python._guards_fn":
        return graph
    return replace(
        graph, nodes=[n for n in graph.nodes if n is not node], edit=graph.edit or Edit()
    )


def on_contiguous(graph: Mirror, node: Node, values: Values) -> Mirror:
    """The result goes back to channels-last, so that the model's outputs keep their dim order."""
    strided = [own for own in dict.fromkeys(graph.operands(node)) if _is_channels_last(own)]
    if not strided or may_alias(node) or written_operands(node) or node.name in constants(graph):
        return graph
    editor = Editor(graph)

    def copied(value: Node, memory_format: str) -> Node:
        args = {"self": value, "memory_format": memory_format}
        return build.call(editor, "aten.clone.default", args, value.shape, node, value.dtype)

    for operand in strided:
        is_copy = operand.op == "identity" and operand.origin is None
        editor.reroute(node, operand, graph.operand(operand) if is_copy else copied(operand, "contiguous_format"))  # fmt: skip
    results = graph.users(node) if node.shape is None else [node]
    for result in filter(_is_channels_last, results):
        back = editor.update(copied(result, "channels_last"), dim_order=result.dim_order)
        editor.update(result, dim_order=None)
        for reader in graph.users(result):
            editor.reroute(reader, result, back)
        for slot in (slot for slot, _, returned in graph.slots if returned is result):
            editor.set_output(slot, back)
    return editor.finish()


def _is_channels_last(node: Node) -> bool:
    return node.dim_order is not None and len(node.dim_order) == 4 and node.dim_order[-1] == 1


def _with_int64_index(graph: Mirror, node: Node, values: Values) -> Mirror:
    """torch takes an int32 index, which Arm's quantizer makes. Some portable kernels do not."""
    index = graph[node.args["index"].name] if isinstance(node.args.get("index"), Ref) else None
    if index is None or index.dtype != "int32":
        return graph
    editor, args = Editor(graph), {"self": index, "dtype": "int64"}
    wide = build.call(editor, "aten._to_copy.default", args, index.shape, node, "int64")
    editor.update(node, args={**node.args, "index": Ref(wide.name)})
    return editor.finish()


def _values_and_indices_apart(graph: Mirror, node: Node, values: Values) -> Mirror:
    """`x.max(dim)` is `amax` and `argmax`."""
    if node.target not in ("aten.max.dim", "aten.min.dim"):
        return graph
    editor, axis = Editor(graph), node.args["dim"]
    for result in graph.users(node):
        name, dim = (f"arg{node.op}", axis) if result.args["arg1"] else (f"a{node.op}", (axis,))
        args = {"self": graph.operand(node), "dim": dim, "keepdim": node.args.get("keepdim", False)}
        editor.replace(result, build.call(editor, f"aten.{name}.default", args, result.shape, node, result.dtype))  # fmt: skip
    return editor.finish()
