"""Promises about the code itself."""

import ast
from pathlib import Path

import pytest

from graphlint.rules import all_fixers, all_rules

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize("rule", all_rules())
def test_every_rule_has_a_test_file_that_uses_the_harness(rule):
    text = (ROOT / f"tests/rules/test_{rule.replace('-', '_')}.py").read_text()
    # The harness takes programs, and a rule with no stage judges none.
    assert ("assert_rule(" if all_rules()[rule].stages else "def test_") in text


@pytest.mark.parametrize("rule", all_rules())
def test_a_rule_offers_a_fix_only_if_it_has_a_fixer(rule):
    text = (ROOT / f"checks/{rule.replace('-', '_')}.py").read_text()
    assert "fix=" not in text.rpartition("@rule")[2] or rule in all_fixers()


def test_the_package_names_no_rule():
    for file in (ROOT / "graphlint").rglob("*.py"):
        nodes = ast.walk(ast.parse(file.read_text()))
        texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
        assert texts.isdisjoint(all_rules()), file
