"""The model writes to an input, so the `.pte` has one more output, in front of the results.

Firmware that reads output 0 then gets the input. Nothing in the model's signature shows that.

Leave the input as it is, as with `x = x + 1` for `x += 1`, or read the outputs in the order that
the finding gives.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.analysis.state import in_place_writes, mutated, mutated_buffers
from graphlint.plugin import Context, Fault, Mirror, rule


@rule("returned-input", ("export",))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    written = {t: node for t, node in mutated(graph).items() if t not in mutated_buffers(graph)}
    names = [node.name for node in graph.user_inputs if node in written.values()]
    results = sum(not spec.is_mutation for spec in graph.output_specs)
    order = [*(f"input {name}" for name in names), *(f"result {at}" for at in range(results))]
    updates = {spec.target: [node] for _, spec, node in graph.slots} | in_place_writes(graph)
    for target, node in written.items():
        yield Fault(
            f"the model changes its input `{node.name}` in place, so the .pte returns it as an extra output, ahead of your results",
            updates.get(target, [node]),
            notes={
                "outputs": ", ".join(f"output {slot} is {what}" for slot, what in enumerate(order))
            },
            kind=node.name,
        )
