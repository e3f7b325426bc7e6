"""Inside the step to delegates: each partitioner's result, and each partition that is cut out."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import fx

from ...analysis.surroundings import Surroundings, surroundings
from ...compat import hooks
from ...compat.patching import Hook, bound
from ...engine.drawing import draw_partitions
from ...engine.prove import Proof
from ...errors import Declined
from ...forms.on_cpu import kept_on_cpu
from ...ir.choices import Choices, Proposal
from ...ir.mirror import Mirror
from ...rules import Event, Phase, all_fixers, all_rules
from ...rules.services import Repartitioning
from ...settings import Settings
from ..driver.attempt import Attempt
from ..fx import proof
from ..fx.programs import changes_only_tags, partition_mirror, retag
from ..fx.reader import METHOD, mirror_graph, mirror_of
from .model import Model

Original = Callable[..., Any]
_MAX_RESTARTS = 4


class Partitioning:
    """`waiting` are the methods in the order in which ExecuTorch partitions them."""

    def __init__(self, attempt: Attempt, model: Model, waiting: list[str]) -> None:
        self.attempt, self.model, self.waiting = attempt, model, waiting
        self.rejections: dict[tuple[str, str], str] = {}
        #: What each method needs beside its delegates, where there is a budget.
        self.surroundings: dict[str, Surroundings] = {}
        self._method, self._is_inside = "forward", False
        #: Each partitioned module's method, by the module's `id`.
        self._methods: dict[int, str] = {}

    def hooks(self) -> dict[hooks.Hooked, Hook]:
        own: dict[hooks.Hooked, Hook] = {
            hooks.PARTITION: self._partition, hooks.REJECT: self._reject, hooks.CUT_OUT: self._cut_out,
            hooks.LOG_REJECTION: self._reject,
        }  # fmt: skip
        return own if hooks.ARRANGE_OUTPUTS.function else own | {hooks.SIGNATURE: self._signature}

    def _partition(self, original: Original, partitioner: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_inside:
            return original(partitioner, *args, **kwargs)
        is_known = bool(self.waiting)
        self._method, self._is_inside = self.waiting.pop(0) if is_known else self._method, True
        try:
            result = original(partitioner, *args, **kwargs)
        finally:
            self._is_inside = False
        if sites := self.attempt.choices.on_cpu:
            for node in kept_on_cpu(partition_mirror(result, self._method), sites):
                node.origin.meta.pop("delegation_tag", None)
        self._examine(result, self._method, is_known)
        return result

    def _examine(self, result: Any, name: str, is_known: bool) -> None:
        attempt, settings, method = self.attempt, self.attempt.settings, self.model.methods[name]
        restarts = sum(own == name for own, _ in attempt.choices.repartitioned)
        mirror, may_restart = partition_mirror(result, name), is_known and restarts < _MAX_RESTARTS
        self._methods[id(result.tagged_exported_program.graph_module)] = name
        program = method.program

        def prover(old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
            nonlocal program
            if not may_restart or (changes_only_tags(old, edited) and program is method.program):
                return retag(result, old, edited)
            # The partitioner saw fake weights. The same edit is made, and proven, on the real program.
            real = mirror_of(program, "edge", name)
            proven = proof.prove(real, _carried_over(edited, real), unsafe)
            program = proven.mirror.origin
            return Proof(edited, proven.notes)

        if settings.drawings:
            attempt.report._drawings.setdefault("partitions", {})[name] = draw_partitions(mirror)
        with attempt.postponing_errors():
            context = attempt.context(may_restart and Repartitioning(), for_npu=method.for_npu)
            findings = attempt.examine(mirror, context, prover).findings
        if program is not method.program:
            # A partitioner may not change the graph.
            again = Proposal(Choices(repartitioned=((name, program),)))
            attempt.give_way_to(again, [finding for finding in findings if finding.fixed], [])
        attempt.stop_at_errors()
        if settings.sram_budget is not None or settings.flash_budget is not None:
            integer_io = _will_convert_ends(settings)
            self.surroundings[name] = surroundings(partition_mirror(result, name), integer_io)
        attempt.stage = "delegate"

    def _reject(self, original: Original, reporter: Any, node: Any, reason: str) -> Any:
        self.rejections.setdefault((self._method, node.name), reason)
        return original(reporter, node, reason)

    def _signature(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        """If torch refuses a partition's signature, there is no program to check later."""
        made = original(*args, **kwargs)
        parent, module, call = bound(original, args, kwargs).args[:3]
        mirror = mirror_graph(module, "delegate", self._method_of(parent), made[0])
        context = self.attempt.context(event=Event.CUTTING_OUT)
        self.attempt.examine(mirror, context, partial(_reorder, call, made[0]))
        return made

    def _cut_out(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        made = original(*args, **kwargs)
        name = self._method_of(bound(original, args, kwargs).arguments["owning_program"])
        for node in made[0].graph.nodes:
            node.meta[METHOD] = name
        self.attempt.examine(
            mirror_of(made[0], "delegate", name), self.attempt.context(), costs=False
        )
        return made

    def _method_of(self, program: Any) -> str:
        return self._methods.get(id(program.graph_module), "forward")


def _will_convert_ends(settings: Settings) -> bool:
    """Whether a fix will change the calling convention once the delegates are made."""
    fixers = (
        name for name, fixer in all_fixers().items() if fixer.order == Phase.CALLING_CONVENTION
    )
    late = (name for name in fixers if Event.DELEGATED in all_rules()[name].revised_at)
    return settings.fix and settings.unsafe_fixes and any(map(settings.runs, late))


def _carried_over(edited: Mirror, real: Mirror) -> Mirror:
    """An edit of the partitioner's copy, as an edit of the program that it was copied from."""

    def carried(node: Any) -> Any:
        marks = replace(node.marks, tag=None)
        twin = real.by_name.get(node.origin.name) if node.origin is not None else None
        return replace(node, marks=marks, origin=twin.origin if twin else node.origin)

    return replace(
        edited, nodes=list(map(carried, edited.nodes)), origin=real.origin, dialect="edge"
    )


def _reorder(call: fx.Node, signature: Any, old: Mirror, edited: Mirror, unsafe: bool) -> Proof:
    """Reorder a partition's outputs together with the items that its parent takes from it."""
    order = edited.edit.output_order if edited.edit else None
    if order is None or any(user.target is not operator.getitem for user in call.users):
        raise Declined("the partition's results are not read one by one")
    output = edited.origin.graph.output_node()
    output.args = (tuple(output.args[0][slot] for slot in order),)
    edited.origin.recompile()
    signature.output_specs[:] = [signature.output_specs[slot] for slot in order]
    for user in list(call.users):
        user.update_arg(1, order.index(user.args[1]))
    if isinstance(call.meta.get("val"), list | tuple):
        call.meta["val"] = [call.meta["val"][slot] for slot in order]
    return Proof(edited)
