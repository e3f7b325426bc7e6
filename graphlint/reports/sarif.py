"""SARIF 2.1.0, for code scanning."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from ..findings import Finding, Results
from ..rules import all_rules
from .locations import locate
from .text import explanation


def render(reports: Sequence[Results]) -> str:
    findings = [finding for report in reports for finding in report.findings if not finding.fixed]
    names = sorted({finding.rule for finding in findings})
    rules = [
        {
            "id": rule.name,
            "shortDescription": {"text": rule.summary},
            "help": {"text": rule.documentation},
        }
        for rule in (all_rules()[name] for name in names)
    ]
    seen: Counter[str] = Counter()
    driver = {"name": "graphlint", "version": version("graphlint-executorch"), "rules": rules}
    run = {
        "tool": {"driver": driver},
        "results": [_result(f, names.index(f.rule), seen) for f in findings],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _result(finding: Finding, rule_index: int, seen: Counter[str]) -> dict[str, Any]:
    where = locate(finding)
    physical = {
        "artifactLocation": {"uri": quote(where.path, errors="replace")},
        "region": {"startLine": where.line or 1},
    }
    # Like a baseline entry, a fingerprint holds no node name and no line number.
    module = finding.source.module if finding.source else ""
    identity = json.dumps(
        [locate(replace(finding, source=None)).path, finding.rule, module, finding.operator]
    )
    seen[identity] += 1
    fingerprint = f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}:{seen[identity]}"
    # In a SARIF message, square brackets would make a link, and braces a placeholder.
    text = explanation(finding).replace("\\", "\\\\").replace("[", "\\[").replace("]", "\\]")
    text = text.replace("{", "{{").replace("}", "}}")
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": text},
        "locations": [{"physicalLocation": physical}],
        "partialFingerprints": dict.fromkeys(
            ("graphlint/v1", "primaryLocationLineHash"), fingerprint
        ),
    }
