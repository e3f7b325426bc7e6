"""A mutation comes after a user output in the signature.

torch wants every buffer and input mutation before the first user output. A partition's outputs
are listed in graph order, so a partitioner that takes a buffer along can break that, and torch
then complains about the wrong node. `torch.export.load` refuses a file with this fault.

The fix moves the mutations first. In a partition, the parent's `getitem` indices follow.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules import Event


@rule("interleaved-mutation-spec", ("export", "edge", "delegate"), events=[Event.CUTTING_OUT])
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    specs = graph.output_specs
    first_user = next((slot for slot, spec in enumerate(specs) if spec.role == "user"), len(specs))
    for slot, spec, node in graph.slots:
        if spec.is_mutation and slot > first_user:
            message = (
                f"the mutation of {spec.target} is output {slot}, after user output {first_user}"
            )
            yield Fault(message, [node], "error", fix="put the mutations first")
