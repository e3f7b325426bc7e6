"""A third party's rules: the examples, their mistakes, and the pricing of their fixes."""

from pathlib import Path

import pytest
import torch
from lowering import U85, export, lower_and_run, named, quantized

import graphlint
from graphlint.testing import assert_clean, assert_rule

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def test_the_example_rule_passes_the_harness(plugins):
    plugins(EXAMPLES / "plugin")
    twice, once = export(lambda m, x: x.relu().relu(), (4,)), export(lambda m, x: x.relu(), (4,))
    assert_rule("double-relu", fires=twice, quiet=once)
    assert_clean(once)
    with pytest.raises(AssertionError, match="double-relu"):
        assert_clean(twice)


def test_the_priced_example_passes_the_harness(plugins):
    plugins(EXAMPLES / "priced-plugin")
    fires = quantized(lambda m, x: x.sigmoid().tanh().exp(), (64, 64))
    quiet = quantized(lambda m, x: x.sigmoid(), (64, 64))
    assert assert_rule("chained-tables", fires=fires, quiet=quiet, target=U85)[4:8] == b"ET12"


def told(plugins, stages, fault):
    plugins(f"@rule('theirs', {stages})\ndef check(graph, context):\n    {fault}")
    return graphlint.check(export(lambda m, x: x + 1, (2,))).findings


@pytest.mark.parametrize(
    ("stages", "fault"),
    [
        ("'export'", "yield Fault('m', severity='Error')"),
        ("'Export, edge'", "return Fault('m', graph.nodes[0], ' ERROR')"),
    ],
)
def test_what_has_one_clear_meaning_is_accepted(stages, fault, plugins):
    assert [(f.rule, f.severity) for f in told(plugins, stages, fault)] == [("theirs", "error")]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("yield Fault('m', severity='fatal')", "'fatal' is no severity"),
        ("yield Fault('m', fix='mend it')", "has its fixer"),
        ("yield Fault('m', ['add'])", "nodes themselves"),
        ("yield 'm'", "yields a str"),
    ],
)
def test_a_mistake_in_a_check_names_the_plugin(fault, words, plugins):
    *others, crash = told(plugins, "['export']", fault)
    assert crash.message.startswith("plugin their_rules: rule theirs") and words in crash.message
    assert not any(finding.fixable for finding in others)


@pytest.mark.parametrize(("stages", "words"), [("['exprot']", "mean 'export'"), ("[]", "no stage")])
def test_a_mistake_in_a_declaration_names_the_plugin(stages, words, plugins):
    with pytest.raises(graphlint.GraphlintError, match=f"their_rules.*{words}"):
        told(plugins, stages, "pass")


COST_FIXERS = """
from runpy import run_path

@rule("wrong", ["tosa"], cost=True)
def check_wrong(graph, context):
    for node, cycles in costly(graph, context, "permute"):
        yield Fault("a transpose", [node], fix="drop it", cycles=10**6)

@fixer("wrong", order=1)
def drop(editor, faults, context):
    for fault in faults:
        editor.replace(fault.nodes[0], editor.mirror.operand(fault.nodes[0]))

@rule("right", ["tosa"], cost=True)
def check_right(graph, context):
    for node in graph.nodes:
        if node.op == "table" and graph.operand(node).op == "table":
            yield Fault("two tables", [node], fix="make them one", cycles={cycles})

@fixer("right", order=2)
def join(editor, faults, context):
    assert all(editor.mirror[fault.nodes[0].name] is fault.nodes[0] for fault in faults)
    offer(editor, faults, context, [run_path({example!r})["one_table"]])
"""


@pytest.mark.parametrize("cycles", [None, 1])
def test_a_wrong_cost_fix_takes_no_other_with_it_and_none_goes_untold(cycles, plugins):
    example = str(EXAMPLES / "priced-plugin/chained_tables.py")
    plugins(COST_FIXERS.format(cycles=cycles, example=example))
    program = quantized(lambda m, x: (x * x).t().sigmoid().tanh().exp() * x, (48, 48))
    _, stock = lower_and_run(program)
    with graphlint.guard(fix=True, select=["wrong", "right"]) as report:
        _, got = lower_and_run(program)
    assert "other bits" in named(report, "wrong")[0].notes["not fixed"]
    assert [finding.fixed for finding in named(report, "right")] == [True], report
    assert report.after.cycles < report.before.cycles
    assert torch.equal(got[0], stock[0])
