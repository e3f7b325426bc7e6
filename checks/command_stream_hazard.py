"""A delegate's command stream accesses memory wrongly or breaks a hardware limit, whatever its inputs are.

The rule follows every address of the stream, and needs neither the source model nor Vela. It finds
an access outside a region, a write to the constants, a read of scratch that nothing has written,
an output over its own input, a missing wait, and a limit of the hardware that Vela's own code
asserts. `graphlint inspect --commands` shows the operations by their numbers.

Lower the model again with `--fix`, which rewrites what Vela miscompiles.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule

_HELP = {
    "help": "lower the model again with `--fix`; `graphlint inspect --commands` lists the operations"
}


@rule("command-stream-hazard", ("runtime",))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    calls = {node.blob: node for node in graph.nodes if node.blob}
    if not calls:
        return
    from graphlint.ethosu.hazards import hazards
    from graphlint.ethosu.isa import NotModelled

    for index, (blob, node) in enumerate(calls.items()):
        try:
            found = hazards(blob)
        except NotModelled as error:
            context.unchecked["command stream"] = f"the executor does not model {error}"
            continue
        for hazard in found:
            message = f"in delegate {index}, {hazard.message}"
            if hazard.is_certain:
                yield Fault(message, [node], "error", _HELP, kind=hazard.kind)
            else:
                context.unchecked["command stream"] = (
                    f"{message}; only a run on a board can show whether that matters"
                )
