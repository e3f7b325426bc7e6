import torch
from lowering import U85, lower, named, quantized

import graphlint
from graphlint.testing import assert_rule

FORM = """
import numpy as np

@form("table")
def joined(graph, node):
    if (first := graph.operand(node)).op != "table" or node.dtype != "int8":
        return None
    editor, table = Editor(graph), values(node.args["table"])[values(first.args["table"]).astype(int) + 128]
    editor.replace(node, add_operator(editor, "table", graph.operands(first), node.shape, "int8", table=table))
    return editor
"""


def test_a_form_needs_no_rule_of_its_own(plugins):
    plugins(FORM)
    twice = quantized(lambda m, x: x.sigmoid().tanh().exp(), (64, 64))
    with graphlint.guard(fix=True, select=["cheaper-form"]) as report:
        lower(twice).to_executorch()
    assert [finding.fixed for finding in named(report, "cheaper-form")] == [True]
    assert report.after.cycles < report.before.cycles and report.verdict == "agrees"


def test_the_harness(plugins):
    plugins(FORM)
    fires, quiet = (
        quantized(f, (64, 64)) for f in (lambda m, x: x.sigmoid().exp(), lambda m, x: torch.exp(x))
    )
    assert_rule(
        "cheaper-form", fires=lambda: lower(fires), quiet=lambda: lower(quiet), fix=True, target=U85,
    )  # fmt: skip
