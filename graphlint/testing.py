"""Helpers for pytest: for those who test their models, and for those who write rules."""

from __future__ import annotations

from typing import Any

from . import api
from .findings import Finding
from .reports.text import render_findings

__all__ = ["assert_clean", "assert_rule"]


def assert_clean(program: Any, *, fail_on: str = "warning", **options: Any) -> None:
    """Fail, showing the findings, unless `graphlint.check` has none at or above `fail_on`."""
    __tracebackhide__ = True
    if findings := api.check(program, fail_on=fail_on, **options).failing(fail_on.lower()):
        raise AssertionError(f"graphlint has findings:\n\n{render_findings(findings)}")


def assert_rule(name: str, *, fires: Any, quiet: Any, **options: Any) -> Any:
    """Hold a rule to the promises that every rule makes, and give back the fixed program.

    It fires on one exported program and stays quiet on a near miss. If it offers a fix, the fix
    clears it, leaves a program that verifies and computes the same, and is not changed by a
    second run. The argument stays as it was.
    """
    __tracebackhide__ = True
    options["select"] = [name]
    found = _findings(name, fires, options)
    _require(bool(found), f"{name} does not fire", [])
    _require(
        not _findings(name, quiet, options),
        f"{name} fires on the near miss",
        _findings(name, quiet, options),
    )
    if not any(finding.fixable for finding in found):
        return fires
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
    assert_clean(result.program, select=["malformed-graph"])
    if not options.get("unsafe_fixes"):
        from .toolchain.fx.proof import compute_alike

        _require(
            compute_alike(fires, result.program), "the fixed program computes something else", []
        )
    return result.program


def _findings(name: str, program: Any, options: dict[str, Any]) -> list[Finding]:
    findings = api.check(program, **options).findings
    _require(all(finding.rule == name for finding in findings), f"{name} raised", findings)
    return findings


def _require(holds: bool, problem: str, findings: list[Finding]) -> None:
    __tracebackhide__ = True
    if not holds:
        raise AssertionError(f"{problem}\n\n{render_findings(findings)}".strip())
