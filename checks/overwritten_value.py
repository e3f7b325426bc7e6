"""The memory plan lets a branch or a loop overwrite a value that is read later.

ExecuTorch plans every branch and loop body from the same address, and a `cond` returns its branch's
own tensor. So the result of one `cond` is lost once another runs. The rule follows every path
through the `.pte`, whichever branches the inputs take.

The fix plans memory again, with bytes of its own for each branch and loop.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule


@rule("overwritten-value", ("runtime",))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    found = graph.plan.overwritten if graph.plan else {}
    if found is None:
        context.unchecked["overwritten-value"] = "the method has too many instructions to follow"
    for value, by in (found or {}).items():
        yield Fault(
            f"{graph[by].op} can overwrite the result of a branch before that is read",
            [graph[value], graph[by]],
            "error",
            {"help": "lower it with --fix, or clone the first result before the next branch"},
            fix="give each branch its own memory",
        )
