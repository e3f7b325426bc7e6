"""What is fitted to calibration data, each part against plain torch."""

import itertools
import random

import numpy as np
import pytest
import torch
from lowering import export, outputs, quantize
from torch import nn
from torch.nn import functional

import graphlint
from graphlint.analysis.quantization import grid_of
from graphlint.rules.accuracy import Network, Reading
from graphlint.search.widths import Widths
from graphlint.toolchain.fx.reader import mirror_of
from graphlint.toolchain.tuning.channels import equalized
from graphlint.toolchain.tuning.layers import layers, store
from graphlint.toolchain.tuning.running import Episode
from graphlint.toolchain.tuning.weights import rounded_weight


def decibels(program, quantized, calls):
    wanted, got = (torch.cat([outputs(p, *c)[0] for c in calls]) for p in (program, quantized))
    return 20 * (wanted.norm() / (got - wanted).norm()).log10().item()


def gain(program, draw, tune, count=16):
    """In dB over plain quantization, on new data."""
    seen, unseen = ([(draw(),) for _ in range(count)] for _ in range(2))
    with graphlint.guard(tune=tune, ignore=["accuracy-loss"]):
        tuned = quantize(program, runs=seen)
    return decibels(program, tuned, unseen) - decibels(
        program, quantize(program, runs=seen), unseen
    )


@pytest.mark.parametrize("activation", [functional.hardswish, functional.gelu, torch.sigmoid])
def test_a_range_leaves_out_what_the_next_activation_flattens(activation):
    program = export(lambda m, x: activation(x), (64, 64))
    assert gain(program, lambda: torch.rand(64, 64) * 100 - 96, "ranges") > 10


def test_a_rare_large_value_that_matters_is_not_clipped():
    def draw():
        return torch.randn(64, 64).index_fill(1, torch.tensor(0), 40)

    assert gain(export(lambda m, x: x[:, :1] * x, (64, 64)), draw, "ranges") > -0.5


def coarse_layer(bias=True):
    """One large weight in each row, for an input that is always zero, makes the others coarse."""
    layer = nn.Linear(64, 16, bias=bias)
    layer.weight.data[:, 0] = 4
    return layer


@pytest.mark.parametrize("bias", [True, False])
def test_a_bias_takes_up_the_mean_error(bias):
    program = export(lambda m, x: m.fc(x), (32, 64), fc=coarse_layer(bias))
    assert gain(program, lambda: (torch.rand(32, 64) + 2) * (torch.arange(64) > 0), "biases") > 6


def test_rounding_errors_cancel_where_inputs_go_together():
    mixing = torch.randn(4, 64) * (torch.arange(64) > 0)
    program = export(lambda m, x: m.fc(x), (32, 64), fc=coarse_layer())
    assert gain(program, lambda: torch.randn(32, 4) @ mixing, "weights") > 6


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv1d(4, 6, 5, 2, 3, 2, groups=2), (2, 4, 300)),
        (lambda: nn.Conv2d(6, 6, (3, 2), (1, 2), (1, 0), groups=6), (1, 6, 40, 40)),
        (lambda: nn.Conv2d(3, 8, 3, padding="same", dilation=2), (3, 40, 40)),
    ],
)
def test_every_kind_of_convolution_is_rounded_to_its_grid_and_better(make, shape):
    x, layer = torch.randn(shape).cumsum(-1), make()
    graph = mirror_of(export(lambda m, x: m.layer(x), x, layer=layer).module(check_guards=False))
    steps = layer.weight.detach().flatten(1).abs().amax(1) / 7
    own = rounded_weight(graph, *layers(graph), [x], steps, 7)
    grid = steps.reshape(-1, *[1] * (own.dim() - 1))
    assert torch.allclose(own / grid, (own / grid).round().clamp(-7, 7), atol=1e-4)
    errors = [
        (torch.func.functional_call(layer, {"weight": weight}, x) - layer(x)).norm()
        for weight in (own, (layer.weight / grid).round() * grid)
    ]
    assert errors[0] < 0.8 * errors[1]


def uneven(layer):
    gains = torch.logspace(0, -3, len(layer.weight))
    layer.weight.data *= gains.reshape(-1, *[1] * (layer.weight.dim() - 1))
    layer.bias.data *= gains
    return layer


def test_a_loud_channel_no_longer_drowns_the_others():
    first, second = uneven(nn.Linear(16, 16)), nn.Linear(16, 16)
    second.weight.data /= torch.logspace(0, -3, 16)
    program = export(lambda m, x: m.b(m.a(x).relu()), (32, 16), a=first, b=second)
    assert gain(program, lambda: torch.randn(32, 16), "channels") > 12


BETWEEN = [
    lambda m, y: y.relu(), lambda m, y: functional.relu6(y * 50), lambda m, y: y.tanh(),
    lambda m, y: functional.leaky_relu(y, 0.1), lambda m, y: y + 0.01, lambda m, y: y * 3,
    lambda m, y: y + m.shift, lambda m, y: m.shift - y, lambda m, y: y * m.gain.reshape(8, 1, 1),
    lambda m, y: y + m.gain, lambda m, y: y * y, lambda m, y: y * y.mean((2, 3), True).sigmoid(),
    lambda m, y: y + m.side(y), lambda m, y: y + y.mean(1, True), lambda m, y: y - y.sum(3, True),
    lambda m, y: y.transpose(1, 2), lambda m, y: y.transpose(2, 3), lambda m, y: y.flip(1),
    lambda m, y: y.reshape(1, 2, 4, 8, 8).transpose(1, 2).reshape(1, 8, 8, 8),
    lambda m, y: functional.max_pool2d(y, 3, 1, 1), lambda m, y: m.depthwise(y),
    lambda m, y: functional.pad(y, (1, -1)), lambda m, y: functional.pad(y, (1, -1), value=0.1),
    lambda m, y: y.clone().add_(m.side(y)), lambda m, y: y / (y.abs() + 1),
    lambda m, y: m.side(y.view(1, 8, 8, 8).mul_(m.gain.reshape(8, 1, 1))) + y,
]  # fmt: skip


def test_evening_out_keeps_what_generated_models_compute():
    changed = 0
    for seed in range(60):
        steps = random.Random(seed).sample(BETWEEN, 1 + seed % 3)

        def function(m, x, steps=steps):
            y = m.first(x)
            for step in steps:
                y = step(m, y)
            return m.last(y)

        parts = {"first": uneven(nn.Conv2d(3, 8, 1)), "last": nn.Conv2d(8, 4, 3, groups=2)}
        parts |= {"side": uneven(nn.Conv2d(8, 8, 1)), "depthwise": nn.Conv2d(8, 8, 1, groups=8)}
        weak = torch.logspace(0, -3, 8)
        parts["last"].weight.data /= weak.reshape(2, 1, 4).expand(2, 2, 4).reshape(4, 4, 1, 1)
        program = export(
            function, (1, 3, 8, 8), **parts, shift=weak.reshape(8, 1, 1) / 2, gain=weak + 1
        )
        module, x = program.module(check_guards=False), torch.randn(1, 3, 8, 8) * 9
        wanted, graph = module(x), mirror_of(module)
        new = equalized(graph, [Episode({}, [program.example_inputs[0]])])
        for name, tensor in new.items():
            store(module, graph[name].origin.target, tensor)
        assert (module(x) - wanted).norm() < 1e-4 * wanted.norm(), seed
        changed += bool(new)
    assert changed > 10


def test_the_calls_that_judge_are_not_tuned_on():
    """Making a held-out call louder changes the figure, and no number of the model."""
    program = export(lambda m, x: m.fc(x), (32, 64), fc=coarse_layer())
    calls = [(torch.rand(32, 64).index_fill(1, torch.tensor(0), 0),) for _ in range(4)]
    calls = [(x.index_fill(1, torch.tensor(1), 1),) for (x,) in calls]

    def tuned(runs):
        with graphlint.guard(tune="ranges,biases,weights") as report:
            model = quantize(program, runs=runs)
        return report.accuracy, [t.tolist() for t in model.state_dict.values()]

    quality, numbers = tuned(calls)
    others = [
        tuned([(x * 3 if n == at else x,) for n, (x,) in enumerate(calls)]) for at in range(4)
    ]
    (unseen,) = [own for own, model in others if model == numbers]
    assert unseen.calls == 1 and unseen.sqnr < quality.sqnr - 10


def test_a_model_with_state_is_tuned_and_keeps_its_first_state():
    def function(m, x):
        m.sum.copy_(0.5 * m.sum + m.fc(x))
        return m.sum + 0

    program = export(function, (8, 64), fc=coarse_layer(), sum=torch.zeros(8, 16))
    calls = [((torch.rand(8, 64) + 2) * (torch.arange(64) > 0),) for _ in range(40)]
    figures = []
    for tune in ("", "ranges,biases,weights"):
        with graphlint.guard(fix=True, tune=tune) as report:
            assert not quantize(program, runs=calls).state_dict["sum"].any()
        figures.append(report.accuracy.sqnr)
    assert figures[1] > figures[0] + 4


def test_int16_by_name_and_by_span():
    program = export(lambda m, x: (x.tanh().exp() + 1).sigmoid().cos(), (4, 4))
    with graphlint.guard(int16="exp..add"):
        graph = mirror_of(quantize(program))
    types = {
        n.op: grid_of(graph.operand(n)).dtype for n in graph.nodes if n.op in "tanh exp add cos"
    }
    assert types == {"tanh": "int8", "exp": "int16", "add": "int16", "cos": "int8"}
    with (
        pytest.raises(graphlint.GraphlintError, match=r"no operator 'expp'.*exp"),
        graphlint.guard(int16="expp"),
    ):
        quantize(program)
    with (
        pytest.raises(graphlint.GraphlintError, match="4 calibration calls"),
        graphlint.guard(tune="biases"),
    ):
        quantize(program)


def test_the_regions_are_mostly_the_cheapest_of_all_choices():
    ratios = [ratio for seed in range(12) for ratio in against_the_cheapest(seed)]
    assert np.median(ratios) == 1 and np.mean(ratios) < 1.1


def against_the_cheapest(seed):
    draw, names = np.random.default_rng(seed), ["tanh", *(f"tanh_{n}" for n in range(1, 7))]
    graph = mirror_of(
        export(lambda m, x: x.tanh().tanh().tanh().tanh().tanh().tanh().tanh(), (30,))
    )
    pairs = [
        (a, b) for a, b in itertools.combinations(range(7), 2) if b == a + 1 or draw.random() < 0.2
    ]
    readings = [Reading(names[a], names[b], a, b, draw.random() ** 4) for a, b in pairs]
    prices = dict(zip(names, draw.integers(2, 200, 7).tolist()))
    network = Network(graph, [[name] for name in names], readings, frozenset(names), None)
    widths = Widths(network, dict.fromkeys(names, 0), prices, ())

    def figures(wide):
        borders = sum((r.source in wide) != (r.reader in wide) for r in readings)
        noise = sum(r.noise for r in readings if not {r.source, r.reader} <= wide)
        return sum(prices[name] for name in wide) + 30 * borders, noise

    every = [figures(set(own)) for n in range(8) for own in itertools.combinations(names, n)]
    for share in (0.8, 0.4, 0.1):
        cycles, noise = figures(widths.within(share * every[0][1]).operators)
        assert noise <= share * every[0][1]
        yield cycles / min(c for c, n in every if n <= share * every[0][1])
