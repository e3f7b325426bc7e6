"""The toolchain raised an exception that no other rule explains.

The finding names the pass and, where the traceback shows one, the node and its source line. The
original exception is the `__cause__` of the `LintError`.

`--fix` tries the [workarounds](verdict.md#workarounds). If none helps, `graphlint reduce` shrinks the
model to a few lines that you can rewrite or report.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphlint.errors import first_line
from graphlint.ir.mirror import STAGES
from graphlint.plugin import Context, Fault, Mirror, rule
from graphlint.rules.failures import Unexplained


@rule("lowering-crash", STAGES, explains=(Unexplained,))
def check(graph: Mirror, context: Context) -> Iterator[Fault]:
    if not isinstance(context.failure, Unexplained):
        return
    crash = context.failure.crash
    notes = {"node": f"{crash.node.name} ({crash.node.target})"} if crash.node else {}
    notes["help"] = "`graphlint reduce` shrinks the model to a few lines that still fail"
    if not context.settings.fix:
        notes["help"] += ", and --fix tries to work around it"
    if "call_module" in str(crash.error) and graph.stage == "export":
        notes["help"] = "take the module to quantize with `program.module(check_guards=False)`"
    if "leaf Variable that requires grad" in str(crash.error):
        notes["help"] = "calibrate under `torch.no_grad()`, so that the state gets no gradient"
    message = f"{crash.pass_name or 'the toolchain'} raised {first_line(crash.error)}"
    yield Fault(
        message,
        [crash.node] if crash.node else [],
        "error",
        notes,
        fix="try the workarounds" if context.settings.fix else None,
        introduced_by=crash.pass_name,
    )
