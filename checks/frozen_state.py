"""A method only reads a buffer that another method writes, and quantization has made it a constant.

`convert_pt2e` sees one method at a time. It stores such a buffer as it stores a weight, so that method
never sees what the others write.

Write the buffer in the reading method too, even if only with its own value:

    self.memory.copy_(self.memory * 1)
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import in_any_layer
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event
from graphlint.rules.services import FrozenBuffers


@rule("frozen-state", (), events=[Event.JOINING])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    frozen = context.ask(FrozenBuffers)
    for target, writer in frozen.writers.items() if frozen else ():
        yield Fault(
            f"{graph.name} has {target} as a constant, and never sees what {writer} writes to it",
            graph.users(graph.by_target[target]),
            "error",
            {"help": f"write it in {graph.name} too: `self.{target}.copy_(self.{target} * 1)`"},
            kind=in_any_layer(target),
        )
