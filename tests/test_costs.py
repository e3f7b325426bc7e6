"""Cost fixes: fewer cycles by Vela's estimate, and the same bits on the reference model."""

import pytest
import torch
from lowering import U55, U85, delegates, lower, lower_and_run, named, quantized
from torch import nn

import graphlint


def attention(m, x):
    q, k, v = m.qkv(x).reshape(2, 24, 3, 2, 16).permute(2, 0, 3, 1, 4).unbind(0)
    return ((q @ k.transpose(-2, -1)).softmax(-1) @ v).transpose(1, 2).reshape(2, 24, 32)


def shuffled(m, x):
    both = (
        torch.cat([m.c(x), m.c(x).relu()], 1)
        .view(1, 2, 16, 12, 12)
        .transpose(1, 2)
        .reshape(1, 32, 12, 12)
    )
    kept, used = both.chunk(2, 1)
    return m.c(kept + m.c(used))


def normalized(m, x):
    return m.norm(m.c(x).permute(0, 2, 3, 1))


def conv(*args, **options):
    return lambda: {"c": nn.Conv2d(*args, **options)}


CASES = {
    "patches": ("costly-strided-conv", U85, 1.5, lambda m, x: m.c(x), (1, 3, 64, 64), conv(3, 256, 8, 8)),
    "padded stem": ("costly-strided-conv", U85, 1.1, lambda m, x: m.c(x).repeat(1, 32, 1, 1), (1, 3, 50, 46), conv(3, 8, 7, 4, 3)),
    "gaps": ("costly-strided-conv", U85, 1.1, lambda m, x: m.c(x), (1, 4, 41, 41), conv(4, 512, (2, 3), (5, 4))),
    "waveform": ("costly-strided-conv", U85, 5, lambda m, x: m.c(x), (1, 1, 800), lambda: {"c": nn.Conv1d(1, 32, 10, 5)}),
    "dilated": ("costly-dilated-conv", U85, 2.5, lambda m, x: m.c(x).relu().repeat(1, 1, 4, 1), (1, 16, 17, 19), conv(16, 16, 3, 1, 5, 5)),
    "upsampling": ("costly-transposed-conv", U55, 2, lambda m, x: m.c(x), (1, 16, 12, 12), lambda: {"c": nn.ConvTranspose2d(16, 16, 4, 2, 1)}),
    "multiplier": ("costly-depth-multiplier", U85, 2, lambda m, x: m.c(x), (1, 16, 16, 16), conv(16, 32, 3, groups=16)),
    "excitation": ("costly-reduction", U85, 1.3, lambda m, x: (y := m.c(x)) * y.mean((2, 3), True), (1, 8, 72, 72), conv(8, 16, 1)),
    "softmax": ("costly-reduction", U85, 2, lambda m, x: x.softmax(-1) * x, (2, 3, 37, 37), dict),
    "softmax on U55": ("costly-reduction", U55, 1.2, lambda m, x: x.softmax(-1), (1, 3, 37, 37), dict),
    "mean": ("costly-reduction", U85, 2, lambda m, x: m.c(x).mean((2, 3)), (1, 16, 5, 5), conv(16, 256, 1)),
    "heads": ("costly-transpose", U85, 1.5, attention, (2, 24, 32), lambda: {"qkv": nn.Linear(32, 96)}),
    "shuffle": ("costly-transpose", U85, 1.1, shuffled, (1, 16, 12, 12), conv(16, 16, 1)),
    "pixel shuffle": ("costly-transpose", U85, 2, lambda m, x: nn.functional.pixel_shuffle(m.c(x), 3), (1, 16, 48, 48), conv(16, 27, 1)),
    "flatten": (
        "costly-transpose", U55, 1, lambda m, x: m.fc(m.c(x).flatten(1)), (1, 8, 12, 12),
        lambda: {"c": nn.Conv2d(8, 16, 1), "fc": nn.Linear(2304, 2)},
    ),
    "chain": ("costly-rescale", U55, 1.2, lambda m, x: (y := m.c(x)) * (y * 0.7 + 0.2).sigmoid(), (1, 8, 16, 16), conv(8, 16, 1)),
    "layer norm": (
        "costly-broadcast", U55, 1.3, normalized, (1, 8, 24, 24),
        lambda: {"c": nn.Conv2d(8, 40, 1), "norm": nn.LayerNorm(40)},
    ),
    "embedding": (
        "constant-computation", U85, 1.2, lambda m, x: x + m.table(torch.arange(40)), (1, 40, 32),
        lambda: {"table": nn.Embedding(64, 32)},
    ),
}  # fmt: skip


def built(name):
    _, target, _, function, shape, parts = CASES[name]
    return quantized(function, shape, target=target, **parts())


@pytest.mark.parametrize("name", CASES)
def test_fewer_cycles_and_the_same_bits(name):
    rule, target, gain, *_ = CASES[name]
    program = built(name)
    loud = (program.example_inputs[0][0] * 3,)
    stock_edge, stock = lower_and_run(program, target, loud)
    with graphlint.guard(fix=True) as report:
        edge, got = lower_and_run(program, target, loud)
    assert any(f.fixed and f.cycles and "% of" in f.notes["cost"] for f in named(report, rule)), (
        report
    )
    assert report.after.cycles * gain < report.before.cycles, report
    assert report.after.sram <= report.before.sram * 1.05
    assert delegates(edge) == delegates(stock_edge)
    assert all(map(torch.equal, got, stock))


def test_a_plain_stack_of_convolutions_has_no_cost_finding():
    layers = nn.Sequential(
        nn.Conv2d(16, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3, 2), nn.AdaptiveAvgPool2d(1)
    )
    image = torch.randn(1, 16, 24, 24)
    report = graphlint.check(
        quantized(
            lambda m, x: m.layers(x.permute(0, 3, 1, 2)),
            image.permute(0, 2, 3, 1).contiguous(),
            layers=layers,
        ),
        target=U85,
    )
    assert [finding.rule for finding in report.findings] == ["float-io"]


def test_a_cost_that_stock_removes_is_not_reported_with_a_target():
    program = quantized(lambda m, x: m.fc(x.t().t()), (8, 16), fc=nn.Linear(16, 16))
    assert named(graphlint.check(program), "redundant-transpose")
    assert not named(graphlint.check(program, target=U85), "redundant-transpose")


def test_a_rewrite_that_changes_bits_is_rolled_back(monkeypatch):
    from graphlint_fixers import costly_reduction

    monkeypatch.setitem(costly_reduction._PAIRWISE, "reduce_max", "MINIMUM")
    program = built("softmax")
    with graphlint.guard(fix=True, select=["costly-reduction"]) as report:
        lower(program)
    (finding,) = report.findings
    assert "other bits" in finding.notes["not fixed"]
    assert report.after == report.before


def test_a_line_that_is_only_a_neighbours_says_so():
    fused = nn.functional.scaled_dot_product_attention
    program = quantized(lambda m, x: fused(y := x * x, y, y), (1, 3, 37, 8))
    with graphlint.guard(select=["costly-reduction"]) as report:
        lower(program)
    assert "neighbour" in named(report, "costly-reduction")[0].notes["line"]
