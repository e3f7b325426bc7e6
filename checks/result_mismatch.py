"""The lowered program computes something else than the quantized one.

Only `graphlint verify` and `guard(verify=True)` look for this. They run both programs, with the
delegates on the TOSA reference model, and allow for honest rounding. The finding names the first
operator that diverges and, where it can be found, the pass.

`graphlint reduce --verify` shrinks the model to a few lines that still differ.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.failures import Mismatch


@rule("result-mismatch", ("edge", "tosa"), explains=(Mismatch,))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    mismatch = context.failure
    if isinstance(mismatch, Mismatch):
        node = mismatch.node
        notes = {"first to diverge": f"{node.name} ({node.target})"} if node else {}
        yield Fault(mismatch.description, [node] if node else [], "error", notes)
