"""The search for another form of a few operators, where Vela fails on the one that it was given."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations, islice

import numpy as np

from ..errors import Declined
from ..ir.mirror import Mirror, Node
from ..rewrite import build
from ..rewrite.editor import Editor
from ..rules.forms import Rewrite, rewrites_of
from ..rules.registry import all_forms
from ..tosa import ops
from ..tosa.windows import part
from ..vela.oracle import Oracle

MAX_TRIES = 250
#: The search goes on after its first success, for a cheaper one, until it has this many.
ENOUGH = 3
#: Forms, each after the name of the node that it is for.
Recipe = Sequence[tuple[str, Rewrite]]


def working_form(
    mirror: Mirror, prefix: Sequence[Node], culprits: Sequence[Node],
    works: Callable[[Mirror], bool], oracle: Oracle, repeats: Sequence[Sequence[Node]] = (),
) -> Mirror:  # fmt: skip
    """The graph with its culprits in a form that `works`.

    Each recipe is tried on the culprits alone, which is quick, and then on the whole prefix.
    The culprits' `repeats` take the same form, where it works for them.
    """
    few, many = part(mirror, culprits), part(mirror, prefix)
    found: list[tuple[int, Recipe]] = []
    tried = 0
    for recipe, trial in islice(_trials(few, rewrites_of(all_forms())), MAX_TRIES):
        tried += 1
        if found and (len(found) >= ENOUGH or len(recipe) > len(found[0][1])):
            break
        whole = _rewritten(many, recipe) if works(trial) else None
        if whole and works(whole) and _rewritten(mirror, recipe):
            found.append((oracle.price(whole).estimate.cycles, recipe))
    if not found:
        raise Declined(f"Vela also fails on {tried} equivalent ways to write it")
    _, recipe = min(found, key=lambda entry: entry[0])
    result = _rewritten(mirror, recipe)
    assert result
    for alone in (part(mirror, nodes) for nodes in repeats):
        names = dict(zip(few.by_name, alone.by_name))
        again = [(names.get(name, ""), form) for name, form in recipe]
        if (changed := _rewritten(alone, again)) and works(changed):
            result = _rewritten(result, again) or result
    return result


def _trials(few: Mirror, forms: Sequence[Rewrite]) -> Iterator[tuple[Recipe, Mirror]]:
    """One change, then a copy after every value, then two changes."""
    values = [node.name for node in reversed(few.nodes) if node.op != "const"]
    fences: list[list[tuple[str, Rewrite]]] = [
        [(name, partial(_fenced, copy)) for name in values] for copy in _COPIES
    ]
    others = [(name, form) for name in values for form in forms if few[name].inputs]
    steps = [step for step in (*fences[0], *others, *fences[1]) if _rewritten(few, [step])]
    everywhere = [[step for step in row if step in steps] for row in fences]
    recipes: list[Iterable[Recipe]] = [
        ([step] for step in steps),
        everywhere,
        ([*everywhere[0], step] for step in steps if step in others),
        (sorted(pair, key=others.__contains__) for pair in combinations(steps, 2)),
    ]
    for recipe in (recipe for tier in recipes for recipe in tier):
        if recipe and (trial := _rewritten(few, recipe)):
            yield recipe, trial


def _rewritten(mirror: Mirror, recipe: Recipe) -> Mirror | None:
    try:
        for name, form in recipe:
            if name not in mirror.by_name or not (editor := form(mirror, mirror[name])):
                return None
            mirror = editor.finish()
    except Declined:
        return None
    return mirror


def _fenced(copy: Callable[[Editor, Node], Node], mirror: Mirror, node: Node) -> Editor:
    """Vela fuses nothing across a copy that it cannot remove."""
    if node.dtype not in ("int8", "int16", "int32", "bool"):
        raise Declined("no copy of this type is known")
    editor = Editor(mirror)
    twin = copy(editor, node)
    for reader in mirror.users(node):
        editor.reroute(reader, node, twin)
    for slot in (slot for slot, _, returned in mirror.slots if returned is node):
        editor.set_output(slot, twin)
    return editor


def _pooled(editor: Editor, value: Node) -> Node:
    """A copy through a convolution or a pool, neither of which takes over a neighbour's work."""
    *outer, depth = shape = ops.dims(value) or (1,)
    is_image = len(shape) == 4 and shape[0] == 1
    image = value if is_image else build.reshape(editor, value, (1, 1, math.prod(outer), depth))
    if value.dtype == "int8":
        ones = np.ones((1, 1, depth, 1), np.int8)
        same = ops.convert(editor, ops.convolve(editor, image, ones, depthwise=True), "int8")
    elif value.dtype == "int16":
        same = ops.operator(
            editor, "MAX_POOL2D", [image], ops.dims(image), kernel=(1, 1), stride=(1, 1),
            pad=(0, 0, 0, 0), nan_mode=ops.PROPAGATE_NAN,
        )  # fmt: skip
    else:
        raise Declined("only narrow integers are pooled")
    return build.reshape(editor, same, ops.dims(value))


_COPIES = ops.solid_copy, _pooled
