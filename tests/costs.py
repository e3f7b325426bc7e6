"""What every cost fix owes: fewer cycles by Vela's estimate, and the same bits."""

import torch
from lowering import delegates, lower_and_run, named, quantized
from torch import nn

import graphlint


def conv(*args, **options):
    return lambda: {"c": nn.Conv2d(*args, **options)}


def assert_cheaper(rule, target, gain, function, shape, parts):
    program = quantized(function, shape, target=target, **parts())
    loud = (program.example_inputs[0][0] * 3,)
    stock_edge, stock = lower_and_run(program, target, loud)
    with graphlint.guard(fix=True) as report:
        edge, got = lower_and_run(program, target, loud)
        count = delegates(edge)
        edge.to_executorch()
    assert report.links["pte"].proved
    fixed = [finding for finding in named(report, rule) if finding.fixed and finding.cycles]
    assert any("% of" in finding.notes["cost"] for finding in fixed), report
    assert report.after.cycles * gain < report.before.cycles, report
    assert report.after.sram <= report.before.sram * 1.05
    assert count == delegates(stock_edge)
    assert all(map(torch.equal, got, stock))
