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
