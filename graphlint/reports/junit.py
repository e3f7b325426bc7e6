"""JUnit XML: a suite per file, and a case per finding."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ..findings import Results
from .locations import locate
from .plain import printable
from .text import explanation


def render(reports: Sequence[Results], fail_on: str) -> str:
    """Only findings at or above `fail_on` are failures, as in the exit status."""
    suites = Element("testsuites", name="graphlint")
    for report in reports:
        name, failing = printable(report.path), set(map(id, report.failing(fail_on)))
        suite = SubElement(suites, "testsuite", name=name)
        for finding in (finding for finding in report.findings if not finding.fixed):
            where = locate(finding)
            title = printable(
                f"{finding.rule} at {where.path}" + (f":{where.line}" if where.line else "")
            )
            case = SubElement(
                suite, "testcase", name=title, classname=name, file=printable(where.path)
            )
            case.attrib.update({"line": str(where.line)} if where.line else {})
            if id(finding) in failing:
                element = SubElement(
                    case, "failure", type=finding.severity, message=printable(finding.message)
                )
            else:
                element = SubElement(case, "system-out")
            element.text = explanation(finding)
        if not len(suite):
            SubElement(suite, "testcase", name="no findings", classname=name)
        suite.attrib.update(tests=str(len(suite)), failures=str(len(failing)), errors="0")
    for total in ("tests", "failures"):
        suites.set(total, str(sum(int(suite.attrib[total]) for suite in suites)))
    ElementTree.indent(suites)
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(suites, "unicode") + "\n"
    )
