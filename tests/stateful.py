"""Small models with state, and `graphlint lower --calibrate` on live ones."""

import sys
from pathlib import Path

import torch
from lowering import U85, Model
from torch import nn

from graphlint.commands import tasks
from graphlint.formats.pte import read_pte
from graphlint.reports.report import Report
from graphlint.settings import Settings

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
FRAMES = torch.randn(6, 1, 8, generator=torch.Generator().manual_seed(3))


def behind_a_ring(step, **parts):
    def forward(m, x):
        window = torch.cat([m.ring[:, :, 1:], x.unsqueeze(-1)], -1)
        m.ring.copy_(window)
        return m.out(step(m, window))

    return Model(forward, ring=torch.zeros(1, 4, 8), out=nn.Linear(16, 4), **parts).eval()


def gru():
    def step(m, window):
        h = m.cell(window.flatten(1), m.h)
        m.h.copy_(h)
        return h

    return behind_a_ring(step, cell=nn.GRUCell(32, 16), h=torch.zeros(1, 16))


def causal_convolution():
    return behind_a_ring(lambda m, w: m.conv(w).relu().flatten(1), conv=nn.Conv1d(4, 16, 8))


def lowered(model, calls, target=U85, **settings):
    """The `.pte` and the report. A call is a tensor, or a method's name with its inputs."""
    calls = [("forward", [call]) if isinstance(call, torch.Tensor) else call for call in calls]
    with torch.no_grad():
        programs = {n: torch.export.export(model, tuple(call)) for n, call in dict(calls).items()}
    report = Report()
    return tasks.lower(programs, Settings(target, **settings), report, calibration=calls), report


def instructions(pte, method="forward"):
    (graph,) = (graph for graph in read_pte(pte) if graph.name == method)
    return [node for node in graph.nodes if node.marks.kernel or node.op == "delegate"]


def cached(m, x, at):
    rows = m.rows.index_put((at,), m.project(x))
    m.rows.copy_(rows)
    return m.out(rows).sum(0)


def decoder():
    parts = {"project": nn.Linear(8, 8, bias=False), "out": nn.Linear(8, 4)}
    return Model(cached, rows=torch.zeros(8, 8), **parts).eval().requires_grad_(False)


def turns(loudness=1):
    at = torch.arange(8, dtype=torch.int32)
    tokens = [("decode", [FRAMES[n], at[4 + n : 5 + n]]) for n in range(2)]
    return [("prefill", [FRAMES[2:, 0] * loudness, at[:4]]), *tokens]
