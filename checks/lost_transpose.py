"""A backend pass moved a tensor's axes and did not move them back.

The rule follows every input axis through the delegate before and after Arm's passes, and compares
where they arrive at each output and each convolution. That finds the fault when all sizes are
equal too, and no shape gives it away. ExecuTorch 1.5 does this to a permute beside a one-element
first operand:

    1 - self.conv(x).sigmoid()

The fix lowers the delegate again without the pass at fault, and compares the result with the quantized
program.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.axes import Traces, channel_axis, disagreement, moved, traces
from graphlint.analysis.history import onset
from graphlint.analysis.verifier import is_sound
from graphlint.ir.operators import CONVOLUTIONS
from graphlint.ir.sizes import static
from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules.services import Passes

_NHWC = (0, 2, 3, 1)


@rule("lost-transpose", ("tosa",))
def check(graph: Mirror, context: Context) -> Iterator[Fault[str]]:
    before = context.before
    if before is None or not (fault := _scrambled(before, graph)):
        return
    steps = passes.steps() if (passes := context.ask(Passes)) else ()
    if culprit := onset(before, steps, lambda later: _scrambled(before, later) is not None):
        fault.fix, fault.plan = f"lower again without {culprit.pass_name}", culprit.pass_name
    yield fault


def _scrambled(before: Mirror, graph: Mirror) -> Fault[str] | None:
    if not is_sound(graph) or len(before.user_inputs) != len(graph.user_inputs):
        return None
    if any(node.dim_order for node in before.user_inputs + [node for _, _, node in before.slots]):
        return None
    for place, (node, wanted), (twin, found) in _meeting_points(before, graph):
        if node.elements == twin.elements and (axis := disagreement(wanted, found)):
            message = (
                f"axis {axis.axis} of input {axis.input} reaches {place} in the wrong position"
            )
            notes = {"why": "the elements end up in the wrong order, with no error"}
            return Fault(message, [twin, node], "error", notes)
    return None


Seen = tuple[Node, Traces]


def _meeting_points(before: Mirror, graph: Mirror) -> Iterator[tuple[str, Seen, Seen]]:
    later = _weighted(graph)
    for handle, node in _weighted(before).items():
        if node and (twin := later.get(handle)):
            yield f"the {node.op}", _operand(before, node), _operand(graph, twin)
    if len(before.outputs) == len(graph.outputs):
        for (slot, _, node), (_, _, twin) in zip(before.slots, graph.slots):
            yield f"output {slot}", _seen(before, node), _seen(graph, twin)


def _weighted(graph: Mirror) -> dict[object, Node | None]:
    """Convolutions and linear layers by their debug handle, or None where one became several."""
    found: dict[object, Node | None] = {}
    for node in graph.nodes:
        if (node.op in CONVOLUTIONS or node.op == "linear") and (handle := node.marks.handle):
            is_plain = node.op == "linear" or (
                len(node.shape or ()) == 4 and not node.args.get("transposed")
            )
            found[handle] = node if is_plain and handle not in found else None
    return found


def _seen(graph: Mirror, node: Node) -> Seen:
    return node, traces(graph).get(node.name, frozenset())


def _operand(graph: Mirror, reader: Node) -> Seen:
    """What an operator reads, with its channels last."""
    node, known = _seen(graph, graph.operand(reader))
    shape = static(node.shape) or ()
    if reader.op != "linear" and channel_axis(reader) == 1 and len(shape) == 4:
        known = moved(known, shape, [shape[axis] for axis in _NHWC], _NHWC.index)
    return node, known
