from executorch.exir import to_edge_transform_and_lower
from lowering import caught, export, lower, named, quantized
from torch import nn

import graphlint
from graphlint.backend import for_target
from graphlint.settings import Settings


def test_a_delegate_that_cannot_be_run_is_a_warning():
    program = export(lambda m, x: m.fc(x), (2, 4), fc=nn.Linear(4, 4))
    with graphlint.guard() as report:
        to_edge_transform_and_lower(
            program, partitioner=for_target("tosa").partitioners(Settings())
        ).to_executorch()
    assert report.verdict == "unknown" and report.links["edge"].outcome == "agrees"
    assert {finding.severity for finding in named(report, "unverified")} == {"warning"}


def test_a_goal_that_cannot_be_measured_is_an_error():
    program = quantized(lambda m, x: x + x, (2, 4))
    assert "float model" in caught("unverified", lambda: lower(program), min_sqnr=20).message
