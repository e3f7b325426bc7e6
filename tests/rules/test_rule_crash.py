import pytest
from programs import (
    wasteful,
)

import graphlint
from graphlint.testing import assert_rule


def test_a_rule_that_raises_hides_no_other_finding(plugins):
    plugins("bad = rule('a-bad-rule', ['export'])(lambda graph, context: 1 / 0)")
    report = graphlint.check(wasteful())
    assert {finding.rule for finding in report.findings} == {"rule-crash", "redundant-transpose"}
    assert "a-bad-rule raised ZeroDivisionError" in str(report)
    with pytest.raises(AssertionError, match="a-bad-rule raised"):
        assert_rule("a-bad-rule", fires=wasteful(), quiet=wasteful())
