import pytest
from executorch.exir import to_edge, to_edge_transform_and_lower
from lowering import (
    caught,
    export,
)
from programs import (
    Harmless,
    Outputs,
)

from graphlint.testing import assert_rule


@pytest.mark.every_release
@pytest.mark.parametrize(
    ("change", "rule", "words"),
    [
        (lambda a, b, c: (b, a, c), "interface-changed", "output 1 became output 0"),
        (lambda a, b, c: (a, b, c.args[0]), "interface-changed", "is now float32[2, 3]"),
        (lambda a, b, c: (a, b), "interface-changed", "2 outputs instead of 3"),
        (lambda a, b, c: (a, a, c), "duplicate-output-slot", "collapsed"),
    ],
)
def test_a_wrong_user_pass_is_the_culprit(change, rule, words):
    program = export(lambda m, x: (x.sin(), x.cos(), x.sum(0)), (2, 3))
    passes = [Harmless(), Outputs(change), Harmless()]
    finding = caught(rule, lambda: to_edge_transform_and_lower(program, transform_passes=passes))
    assert words in finding.message
    assert finding.introduced_by == "Outputs"
    assert finding.notes["before"] != finding.notes["after"]


def test_the_harness():
    def transformed(step):
        return lambda: to_edge(export(lambda m, x: (x.sin(), x.cos()), (2, 3))).transform([step])

    assert_rule(
        "interface-changed",
        fires=transformed(Outputs(lambda a, b: (b, a))),
        quiet=transformed(Harmless()),
    )
