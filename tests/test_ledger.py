"""A fault is told once, in its gravest and latest form."""

from graphlint import Finding, Report
from graphlint.engine.ledger import Ledger
from graphlint.ir.source import Source
from graphlint.rules import Event


def finding(rule="float-io", severity="warning", stage="edge", line=1, **fields):
    return Finding(rule, severity, stage, "m", source=Source("f.py", line, "", ""), **fields)


def told(*rounds, again=False):
    ledger = Ledger(Report())
    for found in rounds:
        ledger.record([found], again)
    return ledger.report.findings


def test_one_line_in_two_delegates_adds_up():
    (both,) = told(finding(cycles=3, nodes=["a"]), finding(cycles=4, nodes=["b"]))
    assert (both.count, both.cycles, both.nodes) == (2, 7, ["a", "b"])


def test_the_same_graph_again_adds_nothing():
    assert [f.count for f in told(finding(), finding(), again=True)] == [1]


def test_other_lines_and_methods_stay_apart():
    assert len(told(finding(), finding(line=2), finding(method="reset"))) == 3


def test_an_error_takes_a_warnings_place_and_keeps_its_culprit():
    (error,) = told(finding(introduced_by="APass"), finding(severity="error", stage="tosa"))
    assert (error.severity, error.introduced_by) == ("error", "APass")


def test_a_fault_that_comes_back_after_its_fix_is_told_again():
    assert [f.fixed for f in told(finding(fixed=True), finding(stage="tosa"))] == [True, False]


def test_a_revision_withdraws_only_open_warnings_of_the_rules_that_ask_for_it():
    ledger = Ledger(Report())
    ledger.record([finding(), finding(line=2, fixed=True), finding("dim-order")])
    ledger.revise(Event.DELEGATED)
    assert [(f.rule, f.fixed) for f in ledger.report.findings] == [
        ("float-io", True),
        ("dim-order", False),
    ]
