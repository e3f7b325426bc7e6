"""Vela's command stream computes something other than the TOSA graph that it was given.

There is no error message, and the model is wrong only on the device. graphlint tries to prove that the stream
gives the graph's bits for all inputs. Where the proof fails, it tests the operators at that place on
operands from their whole range, and reports any difference. For example, Vela 5.2 gets this wrong on Ethos-U55:

    x[:, 1:] - x[:, :-1]

With `--fix`, a [large delegate](lowering.md#large-models) has only its last stream checked. So a fault goes
unreported if another fix happens to remove it.

The fix searches for an equivalent form of the operators named that Vela compiles correctly: a copy
between two of them, another view, or other operators. What the executor does not model is listed
as not checked. `graphlint reduce` writes a small `.tosa` and Vela's command for a bug report.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, Node, rule
from graphlint.rules.services import ProvedLater

_TELLING = "start", "axis", "perms", "stride"


@rule("miscompiled-delegate", ("tosa",))
def check(graph: Mirror, context: Context) -> Iterator[Fault[tuple[list[Node], list[Node]]]]:
    oracle, is_proved_later = context.oracle, context.ask(ProvedLater)
    if oracle is None or graph.dialect != "tosa" or is_proved_later:
        return
    from graphlint.tosa.windows import part
    from graphlint.vela.verdict import counterexample, judge, miscompiled_operators

    verdict = judge(graph, oracle)
    if verdict.unknown and oracle.try_price(graph):
        context.unchecked["command stream"] = verdict.unknown
    if not verdict.wrong:
        return
    notes = {"why": f"the TOSA graph is right, and on the NPU {verdict.wrong}"}
    for prefix, few in graph.analysis(miscompiled_operators, oracle):
        if not few:
            yield Fault(f"Vela miscompiles the delegate for {oracle.target}", [], "error", notes)
            return
        shown = [node for node in few if node.op not in ("rescale", "reshape")] or few
        operators = {"operators": "\n".join(_plainly(graph, node) for node in shown[-6:])}
        example = counterexample(piece := part(graph, few), oracle)
        example = example and f"with only these operators, {example}"
        yield Fault(
            f"Vela miscompiles {shown[-1].target.removeprefix('tosa.')} for {oracle.target}",
            list(dict.fromkeys(shown[::-1] + few)),
            "error",
            notes | operators | ({"counterexample": example} if example else {}),
            fix="rewrite these operators in a form that Vela compiles correctly",
            plan=(prefix, few),
            evidence=piece,
        )


def _plainly(graph: Mirror, node: Node) -> str:
    operands = ", ".join(operand.type for operand in graph.operands(node))
    where = "".join(f", {key} {node.args[key]}" for key in _TELLING if key in node.args)
    return f"{node.target.removeprefix('tosa.')} of {operands} to {node.type}{where}"
