"""A chain of permutes and views is longer than it has to be.

Each permute copies its whole tensor. The rule composes the axis maps of any chain of permute,
transpose, view, reshape, squeeze and unsqueeze, through Q/DQ pairs and elementwise operators,
and with symbolic sizes.

    x.permute(0, 2, 3, 1).relu().permute(0, 3, 1, 2)    # x.relu()

The fix writes the shortest chain with the same effect. With a target, only chains that still
cost cycles after Arm's passes and Vela's are reported.

One exception to equal bits: torch's own float kernels round by memory layout, so after a
`contiguous()` is removed, a later `sigmoid` or `sum` can differ in its last bits in eager mode. graphlint
does not make the fix where it sees that. ExecuTorch's portable kernels and the NPU do not depend on layout.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphlint.plugin import Context, Editor, Fault, Mirror, Node, rule
from graphlint.rewrite.shortcuts import shortcuts
from graphlint.rules.costs import MIN_CYCLES, cycles_by_node, total


@rule(
    "redundant-transpose",
    ("export", "edge", "tosa"),
    cost=True,
    least_cycles=MIN_CYCLES,
    nested=True,
)
def check(graph: Mirror, context: Context) -> Iterator[Fault[Editor]]:
    cycles = cycles_by_node(graph, context)
    for shortcut in shortcuts(graph):
        spent = total(cycles, shortcut.before) if context.oracle else None
        written = [
            n for n in reversed(shortcut.before) if not n.is_generated and "_fix" not in n.name
        ]
        if spent == 0 or not (spent or len(written) > len(shortcut.after)):
            continue
        outcome = f"can be {_described(shortcut.after)}" if shortcut.after else "cancel out"
        outcome = "does nothing" if len(shortcut.before) == 1 and not shortcut.after else outcome
        yield Fault(
            f"{_described(shortcut.before)} {outcome}",
            sorted(written or shortcut.before, key=lambda node: node.op != "permute"),
            fix="replace the chain with the shortest equivalent one",
            plan=shortcut.editor,
            cycles=spent,
        )


def _described(moves: Sequence[Node]) -> str:
    counts = {op: sum(node.op == op for node in moves) for op in ("permute", "reshape")}
    return " and ".join(f"{n} {op}{'s' * (n > 1)}" for op, n in counts.items() if n)
