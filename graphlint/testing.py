"""Helpers for pytest: for those who test their models, and for those who write rules."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

from . import api, extra
from .commands.tasks import lower
from .engine.find import explains
from .findings import Finding
from .reports.report import LintError, Report
from .reports.text import render_findings
from .rules import all_fixers, all_rules
from .rules.failures import Mismatch, Unexplained

__all__ = ["assert_clean", "assert_matches", "assert_rule"]


def assert_clean(program: Any, *, fail_on: str = "warning", **options: Any) -> None:
    """Fail, showing the findings, unless `graphlint.check` has none at or above `fail_on`."""
    __tracebackhide__ = True
    if findings := api.check(program, fail_on=fail_on, **options).failing(fail_on.lower()):
        raise AssertionError(f"graphlint has findings:\n\n{render_findings(findings)}")


def assert_matches(pte: Any, model: Any, inputs: Any, *, min_sqnr: float = 20.0) -> None:
    """Fail unless the `.pte`, run on the executor, agrees with a model.

    `pte` is a path or bytes, and `model` a module or an ExportedProgram, float or quantized.
    `inputs` is a tensor or a tuple for one call, or a list of those for consecutive calls.
    Each float output must reach `min_sqnr` in dB, and every other must be equal.
    """
    __tracebackhide__ = True
    from .commands.simulate import Simulator, interface_of, run_as_model
    from .formats.interface_record import recorded
    from .ir.difference import differences

    extra.require("assert_matches", extra.TORCH)
    from .toolchain.samples import arrays_of, results_of

    calls = inputs if isinstance(inputs, list) else [inputs]
    calls = [call if isinstance(call, tuple) else (call,) for call in calls]
    _require(bool(calls), "there are no inputs to compare on", [])
    simulator = Simulator(pte)
    interface = recorded(interface_of(simulator, "forward"))
    for number, (call, wanted) in enumerate(zip(calls, results_of(model, calls))):
        in_floats = any(getattr(value, "dtype", None) == "float32" for value in wanted)
        got = run_as_model(simulator, "forward", interface, arrays_of(call), in_floats)
        # A `.pte` returns the inputs that it changes before its results.
        problems = list(
            differences(wanted, got[max(len(got) - len(wanted), 0) :], min_sqnr=min_sqnr)
        )
        _require(not problems, f"call {number}: {'; '.join(problems)}", [])


def assert_rule(
    name: str, *, fires: Any, quiet: Any, fixes: bool | None = None, **options: Any
) -> Any:
    """Hold a rule to the promises that every rule makes, and give back the fixed program.

    It fires on one program and stays quiet on a near miss. If it has a fixer, it offers the fix,
    unless `fixes=False` says that this program has none. The fix clears the finding,
    leaves a program that verifies and computes the same, and is not changed by a second run.
    The argument stays as it was.

    For a rule of a later stage, give a `target`, or functions that lower something. The fix is
    then made in the lowering, which must agree with its source. A priced one must save cycles.
    What comes back is the `.pte`'s bytes, or the function's result.
    """
    __tracebackhide__ = True
    options["select"] = [name]
    if _is_function(fires):
        return _assert_in_lowering(name, fires, quiet, fixes, options)
    found = _findings(name, fires, options)
    _require(bool(found), f"{name} does not fire", [])
    _require(
        not _findings(name, quiet, options),
        f"{name} fires on the near miss",
        _findings(name, quiet, options),
    )
    _require_offer(name, found, fixes)
    if not any(finding.fixable for finding in found):
        return fires
    if options.get("target") and any(finding.stage != "export" for finding in found):
        return _assert_fixed_in_lowering(name, fires, options)
    listing = str(fires.graph)
    result = api.fix(fires, **options)
    _require(str(fires.graph) == listing, "the fix changed its argument", [])
    _require(
        all(f.fixed for f in result.report.findings), "a fix was not made", result.report.findings
    )
    _require(not _findings(name, result.program, options), f"{name} still fires after its fix", [])
    _require(
        api.fix(result.program, **options).program is result.program,
        "a second fix changes the program",
        [],
    )
    assert_clean(
        result.program, select=[n for n, rule in all_rules().items() if rule.reads_malformed]
    )
    if not options.get("unsafe_fixes"):
        from .toolchain.fx.proof import compute_alike

        _require(
            compute_alike(fires, result.program), "the fixed program computes something else", []
        )
    return result.program


def _assert_in_lowering(
    name: str, fires: Any, quiet: Any, fixes: bool | None, options: dict[str, Any]
) -> Any:
    __tracebackhide__ = True
    report, result = _lowered(fires, options)
    _require(any(f.rule == name for f in report.findings), f"{name} does not fire", report.findings)
    unwanted = _lowered(quiet, options)[0].findings
    _require(not unwanted, f"{name} fires on the near miss", unwanted)
    _require_offer(name, report.findings, fixes)
    is_fixable = any(finding.fixable for finding in report.findings)
    return _assert_fixed_in_lowering(name, fires, options) if is_fixable else result


def _assert_fixed_in_lowering(name: str, fires: Any, options: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    judges = [rule for rule in all_rules() if explains(rule, Mismatch, Unexplained)]
    fixing = {"select": [name, *judges], "fix": True, "verify": not options.get("unsafe_fixes")}
    report, result = _lowered(fires, options | fixing)
    is_fixed = bool(report.findings) and all(finding.fixed for finding in report.findings)
    _require(is_fixed, "a fix was not made, or the result is wrong", report.findings)
    if all_rules()[name].cost and report.before and report.after:
        _require(report.after.cycles < report.before.cycles, "the fix saves no cycles", [])
    return result


def _require_offer(name: str, findings: list[Finding], fixes: bool | None) -> None:
    __tracebackhide__ = True
    wanted = name in all_fixers() if fixes is None else fixes
    is_offered = any(finding.fixable for finding in findings)
    _require(is_offered == wanted, f"{name} offers {'a' if is_offered else 'no'} fix", findings)


def _is_function(subject: Any) -> bool:
    """Programs and modules can be called too."""
    return inspect.isroutine(subject) or isinstance(subject, partial)


def _lowered(subject: Any, options: dict[str, Any]) -> tuple[Report, Any]:
    if not _is_function(subject):
        report = Report()
        return report, lower({"forward": subject}, api.caller_settings(options), report)
    try:
        with api.guard(**options) as report:
            return report, subject()
    except LintError as error:
        return error.report, None


def _findings(name: str, program: Any, options: dict[str, Any]) -> list[Finding]:
    findings = api.check(program, **options).findings
    _require(all(finding.rule == name for finding in findings), f"{name} raised", findings)
    return findings


def _require(holds: bool, problem: str, findings: list[Finding]) -> None:
    __tracebackhide__ = True
    if not holds:
        raise AssertionError(f"{problem}\n\n{render_findings(findings)}".strip())
