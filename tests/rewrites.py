"""The judge of TOSA rewrites: the reference model, which shares no code with the prover."""

from graphlint.native.worker import shared_worker
from graphlint.tosa import reference
from graphlint.tosa.equality import require_equal
from graphlint.tosa.probes import KINDS, probes


def bits(graph):
    """The outputs for each probe, or None where TOSA defines none."""
    runs = reference.run(graph, probes(graph, (*KINDS, "extremes")), shared_worker())
    return [outputs and [output.tobytes() for output in outputs] for outputs in runs]


def assert_proved_alike(old, new):
    pairs = [pair for pair in zip(bits(old), bits(new)) if pair[0]]
    assert pairs and all(before == after for before, after in pairs)
    assert require_equal(old, new, shared_worker()) is None
