"""An NCHW input or output has to be transposed, because the NPU works in NHWC.

Cameras and displays mostly deliver NHWC anyway, so the firmware may be transposing too.

The unsafe fix makes the image inputs and outputs channels-last. That changes the calling
convention: the finding says what the firmware must pass and expect.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.ranges import unquantized
from graphlint.ir.operators import CONVOLUTIONS, ELEMENTWISE
from graphlint.ir.sizes import static
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules.costs import MIN_CYCLES, cycles_by_node, is_channel_move

_NHWC = (0, 2, 3, 1)
_ON_IMAGES = CONVOLUTIONS | {"max_pool2d", "avg_pool2d", "conv_transpose2d"}


@rule("boundary-transpose", ("export", "tosa"))
def check(graph: Mirror, context: Context) -> Iterator[Fault[int | None]]:
    if graph.stage == "tosa":
        yield from _priced(graph, context)
    elif context.oracle and context.settings.unsafe_fixes and context.settings.fix:
        # The calling convention is changed here, before the transposes exist.
        yield from _convertible(graph, context)


def _priced(graph: Mirror, context: Context) -> Iterator[Fault[int | None]]:
    cycles = cycles_by_node(graph, context)
    total = sum(cycles.values())
    for node in graph.nodes:
        spent = cycles.get(node.name, 0)
        if is_channel_move(graph, node) and spent > max(total / 100, MIN_CYCLES):
            side = "an input" if graph.operand(node).op == "input" else "an output"
            notes = {
                "cost": f"{spent:,} cycles, {spent / total:.0%} of the delegate's (Vela's estimate)",
                "help": "`--fix --unsafe-fixes` makes the model's images NHWC; the firmware must follow",
            }
            yield Fault(
                f"{side} is transposed between NCHW and NHWC",
                [node],
                notes=notes,
                cycles=spent,
                kind=side,
            )


def _convertible(graph: Mirror, context: Context) -> Iterator[Fault[int | None]]:
    assert context.oracle
    inputs = [
        (None, f"input {i}", n) for i, n in enumerate(graph.user_inputs) if _feeds_images(graph, n)
    ]
    outputs = [
        (slot, f"output {slot}", node)
        for slot, spec, node in graph.slots
        if spec.role == "user" and unquantized(graph, node, ELEMENTWISE).op in _ON_IMAGES
    ]
    for slot, name, node in inputs + outputs:
        shape = static(node.shape) or ()
        if len(shape) != 4 or 1 in (shape[1], shape[2] * shape[3]) or node.dim_order:
            continue
        cycles = context.oracle.price_boundary(shape, leaving=slot is not None)
        firmware = (
            f"{name} is now NHWC {[shape[axis] for axis in _NHWC]}, no longer NCHW {list(shape)}"
        )
        notes = {"cost": f"{cycles:,} cycles on its own (Vela's estimate)", "firmware": firmware}
        message = f"{name} is transposed between NCHW and NHWC"
        yield Fault(
            message,
            [node],
            notes=notes,
            fix="make it channels-last",
            unsafe=True,
            plan=slot,
            cycles=cycles,
            kind=name,
        )


def _feeds_images(graph: Mirror, node: Node) -> bool:
    waiting, seen = [node], set()
    while waiting:
        for user in graph.users(waiting.pop()):
            if user.op in _ON_IMAGES:
                return True
            if user not in seen and (
                user.op in ELEMENTWISE or user.op in ("quantize", "dequantize")
            ):
                seen.add(user)
                waiting.append(user)
    return False
