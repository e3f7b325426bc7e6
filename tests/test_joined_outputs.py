"""An output that joins unlike things is judged part by part."""

import numpy as np
import pytest
import torch
from lowering import export, lower, outputs, quantize

import graphlint
from graphlint.toolchain.accuracy.parts import joined_parts
from graphlint.toolchain.fx.reader import mirror_of

GOING_ON = dict.fromkeys(("quantized-range-collapse", "accuracy-loss"), "warning")


def detector(m, a, b):
    return torch.cat([a * 640, b.sigmoid()], 1).t()


def test_dead_scores_beside_good_boxes_are_seen_in_the_module_and_in_the_file():
    program = export(detector, (8, 4), (8, 6))
    with graphlint.guard(severity=GOING_ON) as report:
        quantized = quantize(program)
        assert (report.accuracy.part, report.accuracy.sqnr) == ("sigmoid", 0)
        pte = lower(quantized).to_executorch().buffer
    assert not outputs(quantized)[0][4:].any()
    assert (report.accuracy.shipped, report.accuracy.sqnr) == (True, 0)
    assert "the sigmoid part of output 0" in str(report)
    assert graphlint.accuracy(program, bytes(pte), [program.example_inputs[0]]).accuracy.sqnr == 0


def test_parts_of_one_size_are_judged_together():
    program = export(lambda m, a, b: torch.cat([a.tanh(), b.sigmoid()], 1), (8, 4), (8, 6))
    with graphlint.guard() as report:
        quantize(program)
    assert report.accuracy.part is None


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: torch.stack([a, b], -1),
        lambda a, b: torch.cat([torch.cat([a, b], 1).flatten(), a[0]]).flip(0),
        lambda a, b: torch.cat([a, b]).split([3, 5])[1].t().contiguous(),
    ],
)
def test_each_element_is_traced_to_its_part(join):
    program = export(lambda m, a, b: join(a.exp(), b.square().neg()), (4, 4), (4, 4))
    (result,), (parts,) = outputs(program), joined_parts(mirror_of(program)).values()
    assert np.array_equal(parts["exp"], result > 0) and np.array_equal(parts["neg"], result < 0)


def test_the_steps_of_a_loop_are_one_part():
    program = export(lambda m, x: torch.stack([(x * 2**n).tanh() for n in range(-9, 3)]), (4,))
    assert not joined_parts(mirror_of(program))
