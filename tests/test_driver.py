"""What the driver promises, on steps that only stand in a row. Real steps are tested elsewhere."""

import pytest
from executorch.exir import to_edge
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass
from lowering import export, named

import graphlint
from graphlint.findings import Finding, Link
from graphlint.ir.choices import Choices, Proposal
from graphlint.settings import Settings
from graphlint.toolchain.driver import search
from graphlint.toolchain.driver.session import Session


class Appending(search.Step):
    """It is wrong until the pass `needs` is skipped, and guesses at `guesses`."""

    def __init__(self, name, needs=None, guesses=()):
        self.name, self.needs, self.guesses, self.runs = name, needs, guesses, 0

    def run(self, program, attempt):
        self.runs += 1
        skipped = attempt.choices.skipped_passes
        attempt.report.remarks.append(f"{self.name} without {list(skipped)}")
        is_wrong = self.needs is not None and self.needs not in skipped
        attempt.report.note_link("edge", Link("differs" if is_wrong else "agrees"))
        if is_wrong:
            attempt.ledger.record([wrong := Finding("theirs", "error", "edge", "wrong")])
            attempt.proposals += [
                (Proposal(Choices((g,)), f"skip {g}"), [wrong]) for g in self.guesses
            ]
            attempt.stop_at_errors()
        return [*program, self.name]


def taken(*steps):
    session = Session(Settings(fix=True), graphlint.Report())
    return search.take(session, search.Lowering([]), *steps).program, session.report


def test_a_failed_guess_leaves_nothing_in_the_report():
    first, second = Appending("a"), Appending("b", "good", ["bad", "good", "never tried"])
    program, report = taken(first, second)
    assert program == ["a", "b"] and (first.runs, second.runs) == (1, 3)
    assert report.remarks == ["a without []", "b without ['good']"]
    assert [(f.fixed, f.notes) for f in report.findings] == [(True, {"fix": "skip good"})]
    assert report.verdict == "agrees"


def test_the_guesses_are_limited():
    step = Appending("a", "good", [*map(str, range(search.MAX_GUESSES)), "good"])
    with pytest.raises(graphlint.LintError) as raised:
        taken(step, later := Appending("b"))
    assert (step.runs, later.runs) == (1 + search.MAX_GUESSES, 0)
    assert raised.value.report.verdict == "differs"
    assert "still there" in raised.value.report.errors[0].notes["not fixed"]


def test_a_later_call_that_fails_goes_back_for_an_optional_fix():
    class NeedsTheTransposes(ExportPass):
        def call(self, module):
            assert any(n.target == ops.edge.aten.permute_copy.default for n in module.graph.nodes)
            return super().call(module)

    program = export(lambda m, x: x.t().t().sin(), (2, 3))
    with graphlint.guard(fix=True) as report:
        to_edge(program).transform([NeedsTheTransposes()]).to_executorch()
    assert report.verdict == "agrees" and not report.errors
    (kept,) = named(report, "redundant-transpose")
    assert not kept.fixed and "the lowering fails with this fix" in kept.notes["not fixed"]


def test_two_lowerings_from_one_manager_are_both_reported():
    class Doubling(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            result = super().call_operator(op, args, kwargs, meta)
            return super().call_operator(ops.edge.aten.add.Tensor, (result, result), {}, meta)

    with graphlint.guard(severity={"result-mismatch": "warning"}) as report:
        edge = to_edge(export(lambda m, x: x.sin(), (2, 3)))
        edge.transform([Doubling()])
        edge.to_executorch()
    assert report.verdict == "differs"


def test_a_whole_program_that_is_compiled_by_name_is_checked():
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
    from executorch.exir.backend.backend_api import to_backend
    from lowering import U85, lower, quantized

    spec = EthosUPartitioner(EthosUCompileSpec(U85)).delegation_spec
    edge = lower(quantized(lambda m, x: x.tanh(), (1, 4))).exported_program()
    with graphlint.guard() as report:
        to_backend(
            spec.backend_id, edge.graph_module.lowered_module_0.original_module, spec.compile_specs
        )
    assert "tosa" in report.stages and report.verdict == "unknown"
