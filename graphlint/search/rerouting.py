"""Rewriting a chain of views and permutes as the NPU operations that are cheapest in its place."""

from __future__ import annotations

from ..analysis.moves import Route, route_ends, routes
from ..analysis.shuffle import Shuffle, Step, compose, permuted
from ..ir.mirror import Mirror, Node
from ..rewrite import build
from ..rewrite.editor import Editor
from ..tosa import ops
from ..vela.oracle import Oracle
from .channels import convolution_chain
from .transposes import best_plans, carry_out

#: The NPU reads a matmul's second operand transposed. Vela cancels a final swap against its own.
SWAP = (0, 2, 1)


def is_second_factor(mirror: Mirror, node: Node) -> bool:
    return any(user.op == "matmul" and user.inputs[1] == node.name for user in mirror.users(node))


def swapped(route: Route, end: Node) -> tuple[Shuffle, ...]:
    return compose([*route.shuffles, Shuffle.of(ops.dims(end), SWAP)])


def rewrite_route(
    editor: Editor, end: Node, oracle: Oracle, choice: int | None = 0, swap: bool = False
) -> bool:
    """Carry out the route to `end` by the cheapest passes, by the next cheapest, or in plain steps."""
    route, shape = routes(editor.mirror)[end.name], ops.dims(end)
    shuffles, like = swapped(route, end) if swap else route.shuffles, route.last or end
    stored = permuted(shape, SWAP) if swap else shape
    if choice is None:
        value = build.follow(editor, Route(route.root, shuffles), stored, like)
    else:
        plans = [best_plans(oracle, shuffle, end.dtype or "") for shuffle in shuffles]
        if not (plans or swap) or not all(len(options) > choice for options in plans):
            return False
        passes = [one for options in plans for one in options[choice]]
        value = carry_out(editor, route.root, passes, stored, like)
    editor.replace(end, build.take_steps(editor, value, [Step(shape, SWAP)] * swap, like))
    return True


def is_free(mirror: Mirror, end: Node, oracle: Oracle, swap: bool) -> bool:
    """Whether the convolution before a route can write its result transposed, as Ethos-U85's does."""
    route = routes(mirror)[end.name]
    shuffles = swapped(route, end) if swap else route.shuffles
    is_one_step = len(shuffles) == 1 and shuffles[0].on(ops.dims(route.root)) is not None
    is_alone = len(mirror.users(route.root)) == 1 and convolution_chain(mirror, route.root)
    return oracle.family == "u85" and is_one_step and bool(is_alone)


def with_cheapest_transposes(mirror: Mirror, oracle: Oracle) -> Mirror:
    editor = Editor(mirror)
    for ends in route_ends(mirror).values():
        for end in ends:
            swap = is_second_factor(mirror, end) and len(mirror.users(end)) == 1
            rewrite_route(
                editor, end, oracle, None if is_free(mirror, end, oracle, swap) else 0, swap
            )
    return editor.finish() if editor else mirror
