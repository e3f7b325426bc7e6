"""Edits, alone and merged."""

import dataclasses

import pytest
import torch
from lowering import export

from graphlint.plugin import Declined, Editor
from graphlint.toolchain.fx.reader import mirror_of
from graphlint.toolchain.fx.rebuilding import rebuilt

X = torch.tensor([0.5, 2.0])


@pytest.fixture(scope="module")
def graph():
    return mirror_of(export(lambda m, x: (x.sin() - x.cos(), x.exp(), x.tanh()), (2,)))


def merged(graph, *edits):
    whole = Editor(graph)
    for edit in edits:
        edit(part := Editor(graph))
        whole.merge(part)
    return whole


def results(editor):
    return torch.stack(rebuilt(editor.finish()).module()(X))


def test_merging_keeps_every_kind_of_edit(graph):
    editor = merged(
        graph,
        lambda e: e.reroute(graph["sub"], graph["sin"], graph["exp"]),
        lambda e: e.reroute(graph["sub"], graph["cos"], graph["inputs_0"]),
        lambda e: e.set_output(1, e.copy(graph["sin"], [graph["exp"]])),
        lambda e: e.replace(graph["tanh"], e.copy(graph["cos"])),
    )
    assert torch.equal(results(editor), torch.stack([X.exp() - X, X.exp().sin(), X.cos()]))


def test_edits_that_contradict_each_other_are_declined(graph):
    with pytest.raises(Declined, match="different ways"):
        merged(graph, *(lambda e, n=n: e.set_output(0, graph[n]) for n in ("sin", "cos")))


def test_the_outcome_counts_rerouted_reads(graph):
    editor = Editor(graph)
    editor.reroute(graph["sub"], graph["sin"], new := editor.copy(graph["exp"]))
    assert editor.outcome() == ([graph["sin"]], [new])
    assert "sin" not in editor.finish().by_name


def test_a_circle_is_declined(graph):
    editor = Editor(graph)
    editor.reroute(graph["sin"], graph["inputs_0"], graph["sub"])
    with pytest.raises(Declined, match="itself"):
        editor.finish()


def test_two_reorderings_compose(graph):
    for _ in range(2):
        (editor := Editor(graph)).reorder_outputs([1, 2, 0])
        graph = editor.finish()
    assert graph.edit.output_order == (2, 0, 1)


def test_a_mirror_cannot_be_changed_in_place(graph):
    for thing, field in ((graph, "stage"), (graph["sin"], "op"), (graph["sin"].marks, "tag")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(thing, field, "other")
