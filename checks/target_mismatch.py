"""A delegate was compiled for another NPU, or with another NPU's system configuration.

The driver refuses a command stream for another accelerator, so that is an error. With the wrong
system configuration the program runs, but Vela has scheduled it for the wrong memories and its
estimates are off, so that is a warning.

Lower again with the right target and system configuration.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.target import family, flag_value


@rule("target-mismatch", ("edge", "runtime"))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    for node in graph.nodes:
        delegate = node.marks.delegate
        if not delegate or not delegate.blob:
            continue
        flags = delegate.specs.get("compile_flags", "").split()
        declared = delegate.specs.get("target", "").lower()
        built = delegate.blob.npu or flag_value(flags, "--accelerator-config") or declared
        for wanted, who in (
            (context.settings.target, "the target is"),
            (declared, "its compile spec says"),
        ):
            if wanted and built and not built.startswith(wanted) and family(wanted):
                yield Fault(
                    f"the delegate is compiled for {built}, but {who} {wanted}", [node], "error"
                )
                break
        system = flag_value(flags, "--system-config") or ""
        if family(system) and family(built) and family(system) != family(built):
            yield Fault(
                f"the delegate is compiled for {built} with the system configuration {system}",
                [node],
            )
