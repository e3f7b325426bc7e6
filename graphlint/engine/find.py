"""Running rules on a mirror, and turning their faults into findings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..analysis.verifier import is_sound
from ..errors import GraphlintError, first_line
from ..findings import Finding
from ..ir.mirror import Mirror, Node
from ..ir.source import Source
from ..rules import Context, Fault, Rule, all_rules
from ..rules.declarations import Mistake
from ..rules.failures import BrokenRule
from ..rules.registry import plugin_fixers

_SEARCH_FOR_SOURCE = 64


@dataclass(frozen=True)
class Hit:
    """A fault, with the rule that found it and the graph or nested graph that it is in."""

    rule: str
    graph: Mirror
    fault: Fault
    source: Source | None

    @property
    def place(self) -> Any:
        """Hits in one place are one finding."""
        if self.fault.is_of_whole:
            return self.rule, self.fault.kind or self.fault.topic, "whole"
        line = self.source and self.source.file and (self.source.file, self.source.line)
        return self.rule, self.fault.kind or self.fault.topic, line or self.fault.message


def active_rules(mirror: Mirror, context: Context, costs: bool = True) -> list[Rule]:
    return [
        rule
        for rule in all_rules().values()
        if rule.is_due(mirror.stage, context)
        and (costs or not rule.cost)
        and (rule.reads_malformed or is_sound(mirror))
    ]


def find(mirror: Mirror, context: Context, rules: Iterable[Rule]) -> list[Hit]:
    hits = []
    for rule in rules:
        for graph in mirror.walk() if rule.nested else [mirror]:
            faults, problem = _run(rule, graph, context)
            hits += [Hit(rule.name, graph, f, source_of(graph, f.nodes)) for f in faults]
            hits += _broken(rule, problem, graph, context) if problem else []
    return [hit for hit in hits if not _is_suppressed(hit, context)]


def _run(rule: Rule, graph: Mirror, context: Context) -> tuple[list[Fault], str | None]:
    """The faults that a rule found, and what it did wrong, if anything."""
    faults: list[Fault] = []
    try:
        found: Any = rule.check(graph, context)
        for fault in [found] if isinstance(found, Fault) else found or ():
            if not isinstance(fault, Fault):
                raise Mistake(f"it yields a {type(fault).__name__} in place of a Fault")
            faults.append(fault)
    except Mistake as mistake:
        return faults, f"has a mistake: {mistake}"
    except GraphlintError:
        raise
    except Exception as error:
        if context.lowering and not rule.plugin:
            problem = f"graphlint itself failed in the rule {rule.name}: {first_line(error)}"
            raise GraphlintError(problem) from error
        return faults, f"raised {first_line(error)}"
    if rule.plugin and any(fault.fix for fault in faults) and rule.name not in plugin_fixers():
        problem = "offers a fix, and no `graphlint.fixers` entry point has its fixer"
        return [replace(fault, fix=None) for fault in faults], problem
    return faults, None


def _broken(rule: Rule, problem: str, graph: Mirror, context: Context) -> list[Hit]:
    """This is reported whatever rules are selected, since faults may have gone unseen."""
    context = replace(context, failure=BrokenRule(rule.name, rule.plugin, problem))
    return [
        Hit(reporter.name, graph, fault, None)
        for reporter in all_rules().values()
        if BrokenRule in reporter.explains
        for fault in reporter.check(graph, context)
    ]


def explains(rule: str, *failures: type) -> bool:
    """Whether a rule's findings are about a failure of one of these types."""
    return rule in all_rules() and not set(failures).isdisjoint(all_rules()[rule].explains)


def _is_suppressed(hit: Hit, context: Context) -> bool:
    module = hit.source.module if hit.source else ""
    if context.settings.leaves_in_float(module) and all_rules()[hit.rule].about_floats:
        return True
    return any(entry.covers(hit.rule, module) for entry in context.settings.suppress)


def source_of(graph: Mirror, nodes: Sequence[Node]) -> Source | None:
    """The first node's line, or the nearest neighbour's: inputs and Q/DQ nodes have none."""
    nearby = list(nodes)
    for node in nearby:
        if node.source and node.source.file:
            return node.source
        if len(nearby) < _SEARCH_FOR_SOURCE:
            producers = [graph[name] for name in node.inputs[:1] if name in graph.by_name]
            readers = graph.users(node)[:1]
            around = producers + readers if node.op != "dequantize" else readers + producers
            nearby += [other for other in around if other not in nearby]
    return next((node.source for node in nodes if node.source), None)


def by_place(hits: Iterable[Hit]) -> dict[Any, list[Hit]]:
    places: dict[Any, list[Hit]] = {}
    for hit in hits:
        places.setdefault(hit.place, []).append(hit)
    return places


def to_finding(hits: Sequence[Hit], mirror: Mirror, context: Context) -> Finding:
    """One finding for the hits in one place, told by the gravest of them."""
    lead = min(hits, key=lambda hit: (hit.fault.severity != "error", -(hit.fault.cycles or 0)))
    fault, notes = lead.fault, dict(lead.fault.notes)
    priced = [hit.fault.cycles for hit in hits if hit.fault.cycles is not None]
    if _has_borrowed_line(lead):
        notes["location"] = "approximate, taken from a neighbouring operator"
    if fault.fix:
        notes["unsafe fix" if fault.unsafe else "fix"] = fault.fix
    return Finding(
        rule=lead.rule,
        severity=context.settings.severity.get(lead.rule, fault.severity),
        stage=mirror.stage,
        message=fault.message,
        nodes=list(dict.fromkeys(n.name for hit in (lead, *hits) for n in hit.fault.nodes)),
        source=lead.source,
        introduced_by=fault.introduced_by,
        fixable=fault.fix is not None,
        method=mirror.name,
        operator=_operator(lead),
        count=len(hits),
        cycles=sum(priced) if priced else None,
        notes=notes,
        _sites=[(hit.source.module if hit.source else "", _operator(hit)) for hit in hits],
        _topic=fault.topic,
        _evidence=context.oracle.case(fault.evidence)
        if fault.evidence and context.oracle
        else None,
    )


def _has_borrowed_line(hit: Hit) -> bool:
    """The quantizer, for one, drops the line of an attention when it decomposes it."""
    nodes = hit.fault.nodes
    if not hit.source or not hit.source.file or any(n.source == hit.source for n in nodes):
        return False
    return bool(nodes[0].inputs) and nodes[0].op not in ("quantize", "dequantize", "delegate")


def _operator(hit: Hit) -> str:
    return hit.fault.operator or (hit.fault.nodes[0].op if hit.fault.nodes else "")


def cycles_of(hits: Sequence[Hit]) -> int:
    return sum(hit.fault.cycles or 0 for hit in hits)
